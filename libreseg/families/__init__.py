"""The network families, and the one table of them. They know nothing of files, devices or tasks."""

from libreseg.families.base import Family
from libreseg.families.eomt import EOMT
from libreseg.families.unet import UNET

FAMILIES: dict[str, Family] = {family.name: family for family in (EOMT, UNET)}
