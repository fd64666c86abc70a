"""Which commit a hub model's revision is, and why a model cannot be downloaded."""

import re
from pathlib import Path

from truepatch.base.errors import ModelUnavailableError, shorten
from truepatch.oracle.core.models import ModelRef

_CONFIG = "config.json"


def is_fixed(ref: ModelRef) -> bool:
    """Return whether its revision always means the same weights, as a branch or a tag does not."""
    return ref.is_local or bool(re.fullmatch("[0-9a-f]{40}", ref.revision))


def fetch_commit(ref: ModelRef) -> str:
    """Ask the hub which commit the revision is, and put that commit's config in the cache."""
    import huggingface_hub as hub

    try:
        # A download that finds no network tries again for minutes. This request is made only once.
        url = hub.hf_hub_url(ref.source, _CONFIG, revision=ref.revision)
        hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(ref.source, _CONFIG, revision=ref.revision)).parent.name
    except Exception as error:  # the hub's errors and its HTTP client's share no base
        raise explain_unavailable(ref, error) from error


def find_snapshot(ref: ModelRef) -> Path | None:
    """Return the cache's folder for the revision as it was last seen, which is named by its commit."""
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(ref.source, _CONFIG, revision=ref.revision)
    except (OSError, ValueError):  # no hub id, or a cache that cannot be read
        return None
    return Path(config).parent if isinstance(config, str) else None


def explain_unavailable(ref: ModelRef, error: BaseException) -> ModelUnavailableError:
    """Say why a download failed. The libraries' own words hold paths and hosts, so they are left out."""
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

    reason = "the download failed. Check the network and the free disk, and try again"
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, HFValidationError):
            reason = (
                "it is no folder with a config.json, and no hub id. Give one, or a name from `truepatch "
                "list models`"
            )
        elif isinstance(cause, OfflineModeIsEnabled):
            reason = "it is not downloaded, and HF_HUB_OFFLINE is set. Unset that for the first download"
        elif isinstance(cause, HfHubHTTPError) and (status := cause.response.status_code) in (401, 403, 404):
            reason = (
                f"the hub does not give its files (HTTP {status}). Check the name and the revision; a gated "
                "model needs `hf auth login`"
            )
        elif isinstance(cause, OSError) and cause.strerror:
            reason = f"the download failed ({cause.strerror}). Check the network and the disk, and try again"
        else:
            cause = cause.__cause__ or cause.__context__
            continue
        break
    return ModelUnavailableError(f"Cannot load the model {shorten(ref.name)}: {reason}.")
