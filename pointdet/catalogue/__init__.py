"""The models that `--model` takes by name. A published one is downloaded on its first use."""

import hashlib
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pointdet
from pointdet.errors import ConfigError, WeightsError, suggestion
from pointdet.host.files import atomic_path

SHIPPED = Path(__file__).parents[1] / "configs"
CATALOGUE = SHIPPED / "catalogue"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What is known of a model and its weights. A model without a licence has no weights."""

    name: str
    classes: list[str]
    point_cloud_range: list[float]  # min x, y, z, max x, y, z in metres
    sweeps: int = 1
    licence: str | None = None
    accuracy: str | None = None  # as the makers state it
    tested: bool = False  # whether this project has run the weights
    box_convention: str | None = None  # of a published model, as `pointdet import` names it
    download_mb: float | None = None
    # Each has a `url`, and a `sha256` that may be only the first digits.
    downloads: list[dict[str, str]] = field(default_factory=list)


def entries(*names: str) -> list[Entry]:
    """Returns the facts of the named models, or of all of them. Nothing is downloaded."""
    from pointdet.settings import read_yaml

    stated, files, found = read_yaml(CATALOGUE / "entries.yaml"), _model_files(), []
    for name in names or files:
        settings = read_yaml(files[name])
        facts = {key: settings[key] for key in ("classes", "sweeps") if key in settings}
        for layer in settings.get("layers", ()):
            if layer.get("name") == "voxels":
                facts["point_cloud_range"] = layer["point_cloud_range"]
        found.append(Entry(name=name, **facts | stated.get(name, {})))
    return found


def model_file(model: PathLike | None, weights: PathLike | None = None) -> PathLike | None:
    """Returns a published model's YAML file, and a shipped model's name or a user's file as it is.

    A published model is first downloaded and imported into the cache, unless it is there already
    or the caller's own `weights` make that needless.
    """
    if not model:
        return None
    name, files = str(model), _model_files()
    if name not in files and not os.path.isfile(model):  # noqa: PTH113 (any name is safe)
        raise ConfigError(
            f"{name!r:.200} is neither a YAML file nor one of the names that `pointdet models` "
            f"lists. {suggestion(name, files)}"
        )
    if name not in files or files[name].parent == SHIPPED:
        return model
    from pointdet.backends.engine_cache import cache_folder

    published, text = entries(name)[0], files[name].read_text("utf-8")
    needs_import = published.downloads[0]["url"].endswith(".onnx")  # A checkpoint is read as it is.
    if weights and not needs_import:
        return files[name]
    folder = cache_folder() / "models" / name
    # Another release or another entry may import differently, but can use the same downloads.
    digest = hashlib.sha256(repr((pointdet.__version__, published, text)).encode()).hexdigest()
    imported = folder / digest[:16] / f"{name}.yaml"
    paths = [folder / download["url"].rpartition("/")[2] for download in published.downloads]
    if imported.exists() and all(path.exists() for path in paths):
        return imported
    _download(published, paths)
    if needs_import:
        from pointdet.importers import import_model

        convention = published.box_convention
        imported.parent.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=folder) as own:  # Other processes may be importing it too.
            draft = Path(own, imported.name)
            import_model(files[name], *paths, out=draft, box_convention=convention)
            draft.with_suffix(".wts").replace(imported.with_suffix(".wts"))
            draft.replace(imported)
    else:
        with atomic_path(imported) as temporary:
            temporary.write_text(f"{text}\nweights: ../{paths[0].name}\n", "utf-8")
    return imported


def _model_files() -> dict[str, Path]:
    paths = [*sorted(SHIPPED.glob("*.yaml")), *sorted(CATALOGUE.glob("models/*.yaml"))]
    return {path.stem: path for path in paths}


def _download(model: Entry, paths: list[Path]) -> None:
    """Fetches each file that is missing or has the wrong hash. Only a sound one gets its name."""
    import pooch

    for download, path in zip(model.downloads, paths, strict=True):
        url, wanted = download["url"], download["sha256"]
        if path.is_file() and pooch.file_hash(str(path)).startswith(wanted):
            continue
        problem = f"The {path.name} that is there has the wrong hash. " if path.exists() else ""
        print(f"Downloading {url}\nLicence: {model.licence}.", file=sys.stderr)
        try:
            with atomic_path(path) as temporary:
                pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16)(url, temporary, None)
                if not (found := pooch.file_hash(str(temporary))).startswith(wanted):
                    raise OSError(f"the SHA-256 of what arrived is {found}")
            continue
        except OSError as error:  # HTTP's errors are among these.
            problem += f"The download failed: {error!s:.400}"
        # Raised out here, where the failed download's progress bar has been closed.
        lines = [f"  {one['url']}\n    SHA-256 begins {one['sha256']}" for one in model.downloads]
        raise WeightsError(
            f"Cannot get {model.name}. {problem}\nTry again, or fetch by hand:\n"
            + "\n".join(lines)
            + f"\nPut each file, under its own name, in {path.parent} (POINTDET_CACHE moves that)."
        )
