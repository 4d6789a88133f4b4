"""EoMT (Kerssies et al., 2025): a ViT whose last blocks also carry one query per segment."""

from libreseg.families.base import Converter, Family
from libreseg.families.eomt import convert
from libreseg.families.eomt.network import PATCH, Eomt, EomtConfig, at_size
from libreseg.families.eomt.recipe import EomtRecipe

EOMT = Family(
    name="eomt",
    config_type=EomtConfig,
    network_type=Eomt,
    recipe_type=EomtRecipe,
    patch_size=PATCH,
    at_size=at_size,
    converter=Converter("eomt", convert.recognises, convert.check_settings, convert.convert),
)
