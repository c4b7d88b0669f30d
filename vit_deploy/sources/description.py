"""What is known about a model apart from its tensors."""

from dataclasses import dataclass, field
from typing import Any

from vit_deploy.bundle.parity import OutputKind


@dataclass
class Description:
    settings: dict[str, Any] = field(default_factory=dict)
    """Fields of ViTConfig; `image_size` is the size that the positions were trained for."""
    picture: dict[str, Any] = field(default_factory=dict)
    """Fields of Preprocessing; `crop`, a share of the resized side, may stand for `resize`."""
    resampling: dict[str, bool] = field(default_factory=dict)
    """How the source library interpolates position embeddings."""
    unbiased: list[str] = field(default_factory=list)
    """Patterns of the layers that are built without a bias."""
    labels: list[str] | None = None
    output_kind: OutputKind | None = None
    claims_imagenet: bool = False
    has_head: bool = False

    def over(self, defaults: Description) -> Description:
        """This description, with what it leaves open taken from `defaults`."""
        replaced = {"crop"} if "resize" in self.picture else set()
        return Description(
            defaults.settings | self.settings,
            {k: v for k, v in defaults.picture.items() if k not in replaced} | self.picture,
            defaults.resampling | self.resampling,
            defaults.unbiased + self.unbiased,
            self.labels or defaults.labels,
            self.output_kind or defaults.output_kind,
            self.claims_imagenet,
            self.has_head,
        )
