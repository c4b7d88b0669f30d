"""The errors that users are meant to see. Each message names the cause and the remedy."""


class VitDeployError(Exception):
    """Base of every deliberate error."""

    exit_code = 2


class InputError(VitDeployError, ValueError):
    """An option, array or file that cannot be used."""


class ImageError(InputError):
    """An image that cannot be read."""


class SourceError(VitDeployError):
    """A checkpoint that cannot be found, or cannot be imported faithfully."""


class BundleError(VitDeployError):
    """A folder that is no bundle, or a bundle that this release cannot open."""


class DamagedBundleError(BundleError):
    """A bundle whose files differ from what the export wrote."""


class UnavailableError(VitDeployError):
    """A library or device that this machine lacks."""


class DeviceError(VitDeployError):
    """A call to ONNX Runtime, OpenVINO, TensorRT or CUDA that failed."""


class GateError(VitDeployError):
    """A model whose answers are too far from the reference."""

    exit_code = 1
