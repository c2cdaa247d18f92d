"""Implicit semantic data augmentation (Wang et al.), for pixels and for plain vectors."""

from segaug.isda.explicit import explicit_loss
from segaug.isda.loss import ISDALoss

__all__ = ["ISDALoss", "explicit_loss"]
