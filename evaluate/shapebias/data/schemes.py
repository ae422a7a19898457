"""The names of augmentation schemes and of their steps."""

from synthgen.support.errors import InputError, unknown

FRAMINGS = ("crop", "shift")  # each chooses the part of the image that is seen, so a scheme has one at most
STEPS = (*FRAMINGS, "flip", "jitter", "colour", "grey", "blur", "rotate", "cutout", "noise", "sobel")
SCHEMES = {
    "crop-flip": ("crop", "flip"),
    "baradad": ("crop", "flip", "jitter", "grey"),
    "simclr": ("crop", "flip", "colour", "blur"),
    "none": (),
}
SCHEME_OF_KIND = {"fractal": "crop-flip", "generated": "baradad", "photo": "simclr", "letters": "none"}
SHIFT_MARGIN = 256 / 224
LEAST_CROP = 0.08  # of the area


def default_scheme(kind: str, *, learns_a_cue: bool) -> str:
    """Learning shape or texture needs both left as they are."""
    return "flip" if learns_a_cue and kind != "letters" else SCHEME_OF_KIND[kind]


def steps_of(augment: str) -> list[str]:
    """`simclr+sobel` as its steps, in the order given, but with the framing first."""
    steps: list[str] = []
    for part in augment.replace(",", "+").replace("color", "colour").replace("gray", "grey").split("+"):
        name = part.strip()
        if name not in (*SCHEMES, *STEPS):
            raise unknown("augmentation", name, [*SCHEMES, *STEPS])
        steps += SCHEMES.get(name, [name])
    if set(FRAMINGS) <= set(steps):
        raise InputError(f"{augment!r} has both crop and shift: choose one")
    return sorted(dict.fromkeys(steps), key=lambda step: step not in FRAMINGS)
