"""The GPUs that a library can be built for."""

from dataclasses import dataclass

MAX_THREADS = 1024
MAX_CLUSTER = 8


@dataclass(frozen=True)
class Architecture:
    name: str
    capability: int
    shared_bytes: int  # the most that one block may have
    hopper: bool = False  # built-in schedules use wgmma, TMA and clusters

    @property
    def has_tma(self) -> bool:
        """TMA comes with clusters and with barriers that count bytes."""
        return self.capability >= 90

    @property
    def has_fp8_mma(self) -> bool:
        return self.capability >= 89


ARCHITECTURES = {
    arch.name: arch
    for arch in (
        Architecture("sm_80", 80, 166912),
        Architecture("sm_86", 86, 101376),
        Architecture("sm_89", 89, 101376),
        Architecture("sm_90", 90, 232448),
        Architecture("sm_90a", 90, 232448, hopper=True),
        Architecture("sm_100", 100, 232448),
        Architecture("sm_120", 120, 101376),
    )
}
HOPPER = ARCHITECTURES["sm_90a"]


def parse_architectures(names: str) -> tuple[Architecture, ...]:
    """Reads a list such as `sm_80,sm_90a`."""
    chosen = dict.fromkeys(name.strip() for name in names.split(","))
    for name in chosen:
        if name not in ARCHITECTURES:
            raise ValueError(f"unknown architecture `{name}`; choose from {', '.join(ARCHITECTURES)}")
    return tuple(ARCHITECTURES[name] for name in chosen)
