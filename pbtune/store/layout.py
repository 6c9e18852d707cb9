"""The names of the files in a study, and in its certificate folder."""

MANIFEST = "study.json"
SETTINGS = "study.yaml"
PROGRESS = "progress.json"
CERTIFICATE = "certificate.json"
ESTIMATE = "estimate.json"
ENTRY = "entry.json"  # a copy of the study's entry in the ledger, from which that is rebuilt
ROW_HASHES = "row-hashes.json"
MLMODEL = "MLmodel"
CERTIFICATE_FOLDER = "certificate"
NETWORK_FOLDER = "network"  # what a study with an estimate has in place of the certificate's folder
LEDGER = ".ledger"  # in the workspace
FIGURES = "figures"
CACHE = "cache"
GIVEN = "given"
CODE = "code"
WEIGHTS = "weights"
TRIALS = "trials"
ROUNDS = "rounds"
PRIORS = "priors"
LOCKS = "locks"
UPLOADING = ".uploading"  # marks a study in a bucket while its first files arrive
INHERITED = f"{WEIGHTS}/inherited"  # with .json and .safetensors: the drawn network that an opening certifies as it is
FIXED_MAP = "map-"  # how the name of one begins, among the priors


def trial_folder(number: int) -> str:
    return f"{TRIALS}/{number:05d}"


def trial_file(number: int) -> str:
    return f"{trial_folder(number)}/trial.json"


def output_file(number: int) -> str:
    return f"{trial_folder(number)}/output.txt"


def posterior_file(number: int) -> str:
    return f"{trial_folder(number)}/posterior.safetensors"


def checkpoint_file(number: int) -> str:
    return f"{trial_folder(number)}/checkpoint.safetensors"


def prior_folder(key: str) -> str:
    return f"{PRIORS}/{key}"


def prior_file(key: str, epoch: int, suffix: str) -> str:
    return f"{prior_folder(key)}/epoch-{epoch:04d}.{suffix}"


def fixed_map_file(key: str) -> str:
    return f"{PRIORS}/{FIXED_MAP}{key}.safetensors"


def frozen_file(key: str) -> str:
    return f"{PRIORS}/frozen-{key}.safetensors"


def round_folder(number: int) -> str:
    return f"{ROUNDS}/{number:03d}"


def round_file(number: int) -> str:
    return f"{round_folder(number)}/round.json"


def description_file(network: str) -> str:
    return f"{network}.json"


def tensor_file(network: str, part: str = "") -> str:
    """Return a network's weights; or its `rows`, its `features` or its `gaussian`."""
    return f"{network}-{part}.safetensors" if part else f"{network}.safetensors"
