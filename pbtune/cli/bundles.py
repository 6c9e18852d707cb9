"""Commands on a certificate folder."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pbtune
from pbtune.bundle.wording import headline_text, rounded_up
from pbtune.errors import InputError
from pbtune.report.terminal import claims_text, printable
from pbtune.store.certificates import Certificate

CertificateFolder = Annotated[Path, Argument(metavar="DIR/NAME/certificate", help="A certificate folder.")]
AllowCode = Annotated[
    bool, Option("--allow-code", help="Run the user's model or data code that the certificate names.")
]
Device = Annotated[str, Option(help="A torch device, such as cpu or cuda.")]


def verify(
    certificate: CertificateFolder,
    data: Annotated[str | None, Option(metavar="PATH", help="Where the data is now.")] = None,
    allow_code: AllowCode = False,
    device: Device = "cpu",
) -> None:
    """Check a certificate's hashes, divergence and arithmetic, and measure its risks again."""
    result = pbtune.verify(certificate, data=data, allow_code=allow_code, device=device)
    lines = [f"ok: {line}" for line in result.checked]
    if not result.risks_measured:
        lines.append(f"NOT checked: the risks, because {result.why_not_measured}")
    stated = Certificate.model_validate(result.certificate)
    print(printable("\n\n".join(["\n".join([*lines, headline_text(stated)]), *claims_text(stated)])))


def predict(
    certificate: CertificateFolder,
    inputs: Annotated[
        Path, Argument(metavar="INPUT", help="A table, an image or a folder of them, or a .npy or .npz file.")
    ],
    out: Annotated[Path, Option(metavar="FILE.csv", help="Gets a `prediction` for each input row, in order.")],
    network: Annotated[str, Option(help="drawn, holdout, or the best of the two.")] = "best",
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column `probability_LABEL` for each class. They are not certified.")
    ] = False,
    allow_code: AllowCode = False,
    device: Device = "cpu",
) -> None:
    """Predict with a certified network, from raw input. An abstention is an empty prediction."""
    from pbtune.report.spreadsheet import write_rows

    if out.exists() and inputs.exists() and out.samefile(inputs):
        raise InputError(f"--out {out} is the input, which would be lost; give another file")
    certified = pbtune.load(certificate, network, allow_code=allow_code, device=device)
    columns = certified.predict_columns(inputs, probabilities=probabilities)
    write_rows(out, list(columns), zip(*(column.tolist() for column in columns.values()), strict=True))
    count = len(columns["prediction"])
    print(f"{count:,} predictions are in {out} ({certified.name}, bound {rounded_up(certified.bound)})")
