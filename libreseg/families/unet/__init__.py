"""U-Net (Ronneberger et al., 2015): an encoder, and a decoder that takes in each of its resolutions again."""

from libreseg.families.base import Family
from libreseg.families.unet.network import Unet, UnetConfig
from libreseg.families.unet.recipe import UnetRecipe

UNET = Family(name="unet", config_type=UnetConfig, network_type=Unet, class_recipe=UnetRecipe, patch_size=16)
