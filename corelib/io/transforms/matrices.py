"""A rigid or affine registration, for other programs."""

from corelib.errors import ChronoRegError
from corelib.files import AnyPath, writing
from corelib.geometry.arrays import Doubles
from corelib.io.dicom import objects, registrations
from corelib.io.dicom.objects import ImageRecord
from corelib.io.transforms import itk_transforms
from corelib.io.verdicts import described
from corelib.results.verdict import Verdict


def write_matrix(
    matrix: Doubles,
    path: AnyPath,
    images: tuple[ImageRecord, ImageRecord] | None = None,
    *,
    verdict: Verdict | None = None,
) -> None:
    """`matrix` leads from fixed to moving points. DICOM needs the `images`: the fixed series and the moving one."""
    with writing(path) as target:
        if target.suffix.lower() in (".tfm", ".txt", ".mat", ".h5"):
            itk_transforms.write_matrix(matrix, target)
            if verdict and target.suffix.lower() in (".tfm", ".txt"):
                target.write_bytes(target.read_bytes() + f"# {described(verdict)}\n".encode())
        elif target.suffix.lower() != ".dcm":
            raise ChronoRegError("End the name of a matrix in .tfm, .txt, .mat, .h5 or .dcm.")
        elif not images or len(matrix) != 4:
            raise ChronoRegError("A DICOM registration needs two 3D DICOM series.", "Write .tfm.")
        else:
            for role, image in zip(("fixed", "moving"), images, strict=True):
                objects.require_dicom(image, f"the {role} image")
            registrations.write_rigid_registration(matrix, *images, target, verdict)
