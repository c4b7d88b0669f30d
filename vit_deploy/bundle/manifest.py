"""manifest.json: what a bundle holds. docs/bundle-format.md describes it."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, model_validator

from vit_deploy.bundle.parity import Limit, OutputKind, Parity
from vit_deploy.bundle.preprocessing import Preprocessing
from vit_deploy.bundle.schema import Record

FORMAT = "vit-deploy bundle"
FORMAT_VERSION = 3

MANIFEST = "manifest.json"
PREPROCESS = "preprocess.onnx"
LABELS = "labels.json"
PROBE_IMAGE = "probes.first.png"
PROBE_INPUTS = "probes.inputs.npy"
PYTORCH_OUTPUTS = "probes.pytorch.npy"
ENGINES = "engines"

# A plain name has no separator, so a manifest cannot point outside its bundle.
FileName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
Device = Literal["cpu", "cuda"]


class File(Record):
    bytes: int
    sha256: str


class Origin(Record):
    name: str
    family: str
    hub_id: str | None = None
    revision: str | None = None
    weights_sha256: str = ""
    random_weights: bool = False
    own_class_names: bool = False
    """Whether the user's names replace those of the source."""
    equal_to: str | None = None
    """The library, or live module, whose own outputs the import was checked against."""
    options: dict[str, Any] = Field(default_factory=dict)
    """What the user said about the checkpoint, to import it again in the same way."""

    def describe(self) -> str:
        revision = f" at {self.revision[:8]}" if self.revision else ""
        warning = " (RANDOM WEIGHTS: for sizing hardware only)" if self.random_weights else ""
        return f"{self.name}{revision}{warning}"


class Input(Record):
    name: str
    dtype: Literal["uint8", "float32"]
    shape: tuple[int, int, int]
    """Of one image; graphs add a batch axis in front."""


class Output(Record):
    name: str
    kind: OutputKind
    size: int


class Gate(Record):
    """The check that let a variant into the bundle."""

    images: Literal["built-in probes", "user images"]
    limit: Limit
    parity: Parity
    interval: tuple[float, float] | None = None
    """95% confidence interval of the limit's metric."""
    top1: float | None = None
    reference_top1: float | None = None

    @property
    def passed(self) -> bool:
        return self.limit.holds(self.parity)

    def describe(self) -> str:
        text = f"{self.limit.describe(self.parity)} on {self.parity.images} {self.images}"
        if self.interval:
            text += f", 95% interval {self.interval[0]:.3f} to {self.interval[1]:.3f}"
        if self.limit.metric == "kl":
            text += f", agreement {self.parity.agreement:.1%}"
        if self.top1 is not None:
            text += f"; top-1 {self.top1:.1%} against {self.reference_top1:.1%} in FP32"
        return text


class OpenVinoGate(Gate):
    """The same check, passed on OpenVINO too."""

    bf16: bool
    """Whether its float operators ran in BF16. If not, they never do."""


class Schedule(Record):
    """What a -fast variant keeps, by block from 0. A block that is not named keeps everything."""

    tokens: dict[int, int] = Field(default_factory=dict)
    """After the block's attention."""
    neurons: dict[int, int] = Field(default_factory=dict)
    """Of the block's MLP."""
    head_widths: dict[int, int] = Field(default_factory=dict)
    """Of each head of the block's attention."""
    qkv_ranks: dict[int, int] = Field(default_factory=dict)
    """Directions of the tokens that the block's attention reads."""
    fc1_ranks: dict[int, int] = Field(default_factory=dict)
    """Directions that its MLP reads."""
    fc2_ranks: dict[int, int] = Field(default_factory=dict)
    """Directions that its MLP writes."""

    def sizes(self, block: int) -> dict[str, int]:
        """What is thinned in a block, its tokens aside."""
        return {part: each[block] for part, each in self if part != "tokens" and block in each}

    def describe(self) -> str:
        return "; ".join(
            " ".join([name, *(f"{block}:{count}" for block, count in sorted(counts.items()))])
            for name, counts in self
            if counts
        )


class Candidate(Record):
    """A schedule that the search weighed, scored on the search's own images."""

    schedule: Schedule
    latency_ms: float
    speedup: float
    """Over the same model with all its tokens."""
    parity: Parity
    """Only the chosen candidate is repaired and quantized."""
    expected: float
    """The agreement or mean cosine to expect on new images, once repaired and quantized."""
    chosen: bool = False


class Variant(Record):
    name: FileName
    device: Device
    graph: FileName
    weights: FileName | None = None
    """Beside the graph only where it would pass protobuf's 2 GB limit."""
    probe_outputs: FileName
    gate: Gate
    """On ONNX Runtime."""
    openvino: OpenVinoGate | None = None
    tolerance: Limit
    """How far a device may be, on the probes, from `probe_outputs` and from PyTorch."""
    float_layers: list[str] = Field(default_factory=list)
    schedule: Schedule | None = None

    @property
    def graph_files(self) -> list[str]:
        return [self.graph, *([self.weights] if self.weights else [])]


class Manifest(Record):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    versions: dict[str, str]
    origin: Origin
    model: dict[str, Any]
    preprocessing: Preprocessing
    input: Input
    output: Output
    max_batch: int
    """Of TensorRT engines, unless another is asked for."""
    variants: Annotated[list[Variant], Field(min_length=1)]
    """Fastest first."""
    left_out: dict[str, str] = Field(default_factory=dict)
    candidates: list[Candidate] = Field(default_factory=list)
    files: dict[FileName, File]

    @model_validator(mode="after")
    def _hashes_every_file(self) -> Manifest:
        needed = {PREPROCESS, PROBE_IMAGE, PROBE_INPUTS, PYTORCH_OUTPUTS}
        for variant in self.variants:
            needed |= {*variant.graph_files, variant.probe_outputs}
        if unlisted := needed - self.files.keys():
            raise ValueError(f"no hash for {', '.join(sorted(unlisted))}")
        return self
