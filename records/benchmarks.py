"""The benchmarks. A name fixes its oracles and its scores for good, so never edit one: add a successor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from truepatch.base.errors import TruepatchError, quote
from truepatch.records.types import RecordFields


class BenchmarkCell(NamedTuple):
    model: str
    task: str
    oracle: str
    """Its hash."""


@dataclass(frozen=True)
class Benchmark:
    """Cells of one track. A method's *score* is the plain mean of its circuit F on them."""

    name: str
    track: str
    cells: tuple[BenchmarkCell, ...]
    scoring_version: int = 1
    """The `benchmark_version` of the records that count."""

    @property
    def oracles(self) -> list[str]:
        return [cell.oracle for cell in self.cells]

    def counts(self, record: RecordFields) -> bool:
        is_on_a_cell = record["oracle"]["sha256"] in self.oracles
        return is_on_a_cell and record["benchmark_version"] == self.scoring_version


def _cells(model: str, oracles: Mapping[str, str]) -> tuple[BenchmarkCell, ...]:
    return tuple(BenchmarkCell(model, *task_and_oracle) for task_and_oracle in oracles.items())


BENCHMARKS = [
    Benchmark(
        "nodes-1",
        "nodes",
        _cells(
            "gpt2",
            {
                "ioi": "a6b63a07bf4290ba00230c21880348d37f401119913ecc1aba6f926595039f95",
                "ioi-abc": "d7d704e264a2688566733e8690110178f2dedb2b78a20a85238ce3b6bb5adc61",
                "capital": "1845de8f0f3e929abde2098fd0117926ec63cb9e5ac38e54a7e7dfa2f113e1d3",
            },
        )
        + _cells(
            "pythia-70m",
            {
                "agr_sv_num_pp": "f80534662df421fba2881d6364214a4990a95ff431013c0a7fa2fbe9e2bdc96c",
                "npi_any_subj-relc": "0ccdd07cdcdd63725c277464389dd903850c8b98b604683944f9b265249dec88",
                "garden_npz_v-trans": "771123346754a24e6004ce7a861792cb63c8e1979c7afceea53900d5e210ee45",
                "gss_subord": "d8ecb17a09747c03cd203a5a7cd6874cee1cbaf1e6290ac2f6a0a9c372ce73b1",
                "filler_gap_subj": "cf0bd9461b25f7ae6f2b30c43cfc32e1df47b3d015fb5128e62e166834b4fba6",
            },
        ),
    ),
    Benchmark(
        "edges-1",
        "edges",
        _cells(
            "gpt2",
            {
                "ioi": "da07794e08ad621bf2395592099b763a3b33c31f591d35f71051860c62a6129d",
                "ioi-abc": "22b13478bcfba1d5a6d6b665555982db5c810973adc08a17ec388f49f31fd223",
                "capital": "0d65926a43b18039e65721a00d71f8af69fbd413376ed2d0449c14f0571af3cc",
            },
        )
        + _cells(
            "pythia-70m",
            {
                "agr_sv_num_pp": "5f72974202d151a25465c77bf5707352c25fa7422367c24647afd552ad8ec0d7",
                "npi_any_subj-relc": "2cbbfadbfc5124c7772ae3b9418e72f474701e19f5378047fe8ae47d75461a16",
                "garden_npz_v-trans": "1d6371a308059930452b93f0cd8de576737eecee71a8641e78edb78a9ba8a76a",
                "gss_subord": "298850109dbd07aae310b97d5be5423ee9136ee0a689429bce80e9d9393b303c",
                "filler_gap_subj": "a95ea4bc4c1af2252389d00e668d52f7b2648715c235c22b13d408ab67afea6a",
            },
        ),
    ),
]
"""The first is the default. Of several on one track, the latest comes first."""


def find_benchmark(name: str) -> Benchmark:
    for benchmark in BENCHMARKS:
        if benchmark.name == str(name).strip().casefold():
            return benchmark
    names = ", ".join(benchmark.name for benchmark in BENCHMARKS)
    raise TruepatchError(f"There is no benchmark {quote(str(name))}. Choose from: {names}.")


def benchmark_on(track: str) -> Benchmark | None:
    return next((benchmark for benchmark in BENCHMARKS if benchmark.track == track), None)


def require_benchmark_on(track: str) -> Benchmark:
    if benchmark := benchmark_on(track):
        return benchmark
    tracks = " or ".join(dict.fromkeys(benchmark.track for benchmark in BENCHMARKS))
    raise TruepatchError(
        f"The {track} track has no benchmark. Give --track {tracks}, or use `run` on a task."
    )
