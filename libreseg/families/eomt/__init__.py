"""EoMT (Kerssies et al., 2025): a ViT whose last blocks also carry one query per segment."""

from libreseg.families.base import Converter, Family
from libreseg.families.eomt import convert
from libreseg.families.eomt.class_recipe import ClassRecipe
from libreseg.families.eomt.network import PATCH, Eomt, EomtConfig, at_size
from libreseg.families.eomt.object_recipe import ObjectRecipe
from libreseg.families.eomt.patch_queries import PatchQueryEomt


def _network(config: EomtConfig) -> Eomt:
    return Eomt(config) if config.query_blocks else PatchQueryEomt(config)


EOMT = Family(
    name="eomt",
    config_type=EomtConfig,
    network_type=_network,
    class_recipe=ClassRecipe,
    object_recipe=ObjectRecipe,
    patch_size=PATCH,
    at_size=at_size,
    converter=Converter(convert.MODEL_TYPES, convert.recognises, convert.check_settings, convert.convert),
)
