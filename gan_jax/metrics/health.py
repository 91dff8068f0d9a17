"""Signs that a run has gone wrong, which its losses alone do not show. Warnings are a pure function of the log."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gan_jax.metrics.content import correlations, thumbnails

Record = Mapping[str, Any]

ADVICE = {
    "inverted": "The generator swaps light and dark, and will not recover. Restart with another seed, or with an "
    "identity term: nce.identity=true for CUT, a higher cycle.identity for CycleGAN.",
    "copying": "The generator hands back its input almost unchanged. Raise adversarial_weight, or lower "
    "dino.faithfulness, nce.weight or cycle.weight, and check that the source and the target really differ.",
    "collapsed": "The outputs all look alike. Lower generator.lr, or try discriminator.augment=diffaugment or "
    "discriminator.spectral_norm=true, in a new run.",
    "dark": "The outputs are far darker than the target pictures. Lower generator.lr or change the seed, in a new run.",
    "discriminator_won": "The discriminator is almost never fooled, so the generator learns little. "
    "Lower discriminator.lr (or dino.lr), set discriminator.every=2, or set discriminator.augment=ada.",
    "bce_collapse": "The discriminator's loss stays above 1.5 with the generator's near 0.7, which comes before a "
    "collapse. Lower the rates, or set discriminator.spectral_norm=true or discriminator.loss=hinge.",
}


def _spread(pixels: np.ndarray) -> float:
    return float(thumbnails(pixels, 16).std(0).mean())


def measure(inputs: np.ndarray | None, outputs: np.ndarray, real: np.ndarray) -> dict[str, float]:
    """Of uint8 pictures. Brightness and diversity are relative to the real ones; a change is in 8-bit levels."""
    signs = {"brightness": float((outputs.mean() + 1) / (real.mean() + 1))}
    if len(outputs) > 1:
        varied = _spread(real) if inputs is None else min(_spread(real), _spread(inputs))
        signs["diversity"] = (_spread(outputs) + 0.1) / (varied + 0.1)
    if inputs is not None:
        signs["correlation"] = float(correlations(inputs, outputs).mean())
        signs["change"] = float(np.abs(outputs.astype(np.int16) - inputs).mean())
    return signs


def new_warnings(records: Sequence[Record], total_steps: int, loss: str) -> list[str]:
    """The keys of ADVICE that the last record earns and no earlier one did."""
    given = {name for record in records for name in record.get("warnings", ())}
    settled = [record for record in records if record["step"] >= min(300, total_steps / 5)]  # all runs start badly

    def lately(key: str, count: int, test: Callable[[Record], bool]) -> bool:
        recent = [record for record in settled if key in record][-count:]
        return len(recent) == count and all(map(test, recent))

    def has_won(key: str) -> bool:
        return lately(key, 5, lambda record: record[key] < 0.01)

    def stuck(d: str, g: str) -> bool:
        return lately(d, 3, lambda record: record[d] > 1.5 and abs(record[g] - 0.7) < 0.1)

    found = {
        "inverted": lately("correlation", 1, lambda record: record["correlation"] < -0.3),
        "copying": lately("change", 2, lambda record: record["change"] < 4),
        "collapsed": lately("diversity", 2, lambda record: record["diversity"] < 0.2 and record["step"] >= 100),
        "dark": lately("brightness", 2, lambda record: record["brightness"] < 0.35),
        "discriminator_won": any(has_won(f"D{kind}{side}") for kind in ("", "_dino") for side in ("", "_A", "_B")),
        "bce_collapse": loss == "bce"
        and any(stuck(*pair) for pair in (("D", "G_GAN"), ("D_A", "G_A"), ("D_B", "G_B"))),
    }
    return [name for name, present in found.items() if present and name not in given]
