"""Write a random program: objects before a background, each with an outline, a material and shading."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from synthgen.generators.programs.machine import FARTHEST_CELL, Op, Program

Field = int  # an instruction's number, which stands for its result at every pixel
Choice = TypeVar("Choice")

MOST_OBJECTS = 6
OBJECT_SIZES = (0.2, 0.9)
BRIGHTEST_LIGHT = 2
EDGE_WIDTHS = (0.01, 0.05)  # the picture is 2 wide
CHROMA = (0.05, 0.5)  # how far a material's channels may lie from its grey


class Plane(NamedTuple):
    x: Field
    y: Field


class Matte(NamedTuple):
    cover: Field
    light: Field  # on the object
    shadow: Field  # the light that is left to what lies behind


class Writer:
    """Of one program. It draws only from `random()`, whose sequence Python keeps the same in every version."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._draw = random.Random(int(rng.integers(2**63))).random
        self._lines: list[float] = []
        self._screen = Plane(self._add(Op.INPUT), self._add(Op.INPUT))

    def _add(self, op: Op, a: Field = 0, b: Field = 0, c: Field = 0, p: float = 0, q: float = 0, r: float = 0) -> Field:
        self._lines += (op.value, a, b, c, p, q, r)
        return len(self._lines) // 7 - 1

    def _between(self, low: float, high: float) -> float:
        return low + (high - low) * self._draw()

    def _scale(self, low: float, high: float) -> float:
        return low * (high / low) ** self._draw()

    def _one_of(self, choices: Sequence[Choice]) -> Choice:
        return choices[int(self._draw() * len(choices))]

    def _linear(self, p: float, a: Field, q: float = 0, b: Field = 0, r: float = 0) -> Field:
        return self._add(Op.LINEAR, a, b, p=p, q=q, r=r)

    def _step(self, field: Field, start: float, stop: float) -> Field:
        return self._add(Op.STEP, field, p=1 / (stop - start), q=-start / (stop - start))

    def _wave(self, field: Field, frequency: float) -> Field:
        return self._add(Op.WAVE, field, p=frequency, q=self._draw())

    def _noise(self, plane: Plane, frequency: float, op: Op = Op.NOISE) -> Field:
        return self._add(op, *plane, p=frequency, q=int(self._draw() * FARTHEST_CELL))

    def _moved(self, plane: Plane, reach: float, stretch: float = 1) -> Plane:
        """Turned, with its origin within `reach` of where it was."""
        angle, left, top = self._between(0, math.tau), self._between(-reach, reach), self._between(-reach, reach)
        axes = ((stretch * math.cos(angle), stretch * math.sin(angle)), (-math.sin(angle), math.cos(angle)))
        return Plane(*(self._linear(p, plane.x, q, plane.y, -p * left - q * top) for p, q in axes))

    # Warps

    def _crumpled(self, plane: Plane) -> Plane:
        frequency = self._scale(1, 6)
        reach = self._between(0.3, 1.5) / frequency
        return Plane(*(self._linear(1, axis, reach, self._noise(plane, frequency), -reach / 2) for axis in plane))

    def _rippled(self, plane: Plane) -> Plane:
        frequency = self._scale(0.4, 3)
        reach = self._between(0.05, 0.4) / frequency
        return Plane(self._linear(1, plane.x, reach, self._wave(plane.y, frequency), -reach / 2), plane.y)

    def _in_perspective(self, plane: Plane) -> Plane:
        depth = self._linear(self._between(0.3, 0.8), plane.y, r=0.8)
        return Plane(*(self._add(Op.QUOTIENT, axis, depth, p=0.2) for axis in plane))

    def _bulging(self, plane: Plane) -> Plane:
        radius, core = self._add(Op.LENGTH, *plane), self._between(0.3, 0.8)
        return Plane(*(self._add(Op.QUOTIENT, axis, radius, p=core) for axis in plane))

    def _mirrored(self, plane: Plane) -> Plane:
        return Plane(self._add(Op.BOX, plane.x, plane.x), plane.y)

    def _warped(self, plane: Plane, chance: float) -> Plane:
        warps = (self._crumpled, self._crumpled, self._rippled, self._in_perspective, self._bulging, self._mirrored)
        for _ in range(3):
            if self._draw() < chance:
                plane = self._one_of(warps)(plane)
        return plane

    # Patterns, from 0 to 1

    def _clouds(self, plane: Plane) -> Field:
        frequency, share, roughness = self._scale(1, 8), 1.0, self._between(0.4, 0.9)
        total = self._noise(plane, frequency)
        for _ in range(self._one_of((1, 2, 3))):
            frequency, share = 2.1 * frequency, share * roughness
            total = self._linear(1, total, share, self._noise(plane, frequency), -share / 2)
        return total

    def _veins(self, plane: Plane) -> Field:
        return self._wave(self._clouds(plane), self._scale(0.7, 2.5))

    def _stripes(self, plane: Plane) -> Field:
        return self._wave(plane.x, self._scale(0.7, 7))

    def _streaks(self, plane: Plane) -> Field:
        return self._clouds(Plane(self._linear(self._scale(0.05, 0.4), plane.x), self._linear(2, plane.y)))

    def _rings(self, plane: Plane) -> Field:
        return self._wave(self._distance(plane, 0.5), self._scale(0.7, 6))

    def _cells(self, plane: Plane) -> Field:
        return self._noise(plane, self._scale(1.5, 12), Op.CELL)

    def _lattice(self, plane: Plane) -> Field:
        frequency = self._scale(1, 7)
        tiles = Plane(*(self._add(Op.TILE, axis, p=frequency) for axis in plane))
        return self._step(self._distance(tiles, 0.45), -self._scale(0.05, 0.4), 0)

    def _pattern(self, plane: Plane) -> Field:
        plain = (self._clouds, self._clouds, self._streaks, self._streaks, self._veins)
        regular = (self._stripes, self._rings, self._cells, self._lattice)
        pattern = self._one_of(plain + regular)(self._warped(self._moved(plane, 1), 0.35))
        if self._draw() < 0.3:
            middle, width = self._between(0.3, 0.7), self._scale(0.03, 0.3)
            return self._step(pattern, middle - width, middle + width)
        return pattern

    # Signed distances, negative inside

    def _distance(self, plane: Plane, size: float) -> Field:
        if self._draw() < 0.5:
            return self._add(Op.LENGTH, *plane, p=size * self._between(0.5, 1))
        return self._add(Op.BOX, *plane, p=size * self._between(0.3, 1), q=size * self._between(0.3, 1))

    def _outline(self, plane: Plane, size: float) -> Field:
        distance = self._distance(plane, size)
        for _ in range(self._one_of((0, 1, 2, 3))):
            limb = self._distance(self._moved(plane, size, self._scale(1, 4)), size * self._between(0.4, 1))
            distance = self._add(Op.UNION, distance, limb, p=size * self._scale(0.02, 0.6))
        if self._draw() < 0.4:
            roughness = size * self._between(0.2, 1)
            return self._linear(1, distance, roughness, self._clouds(plane), -roughness / 2)
        return distance

    # Colours

    def _tint(self, grey: float, chroma: float) -> list[float]:
        return [grey + chroma * self._between(-1, 1) for _ in range(3)]

    def _material(self, plane: Plane) -> list[Field]:
        first, second, chroma = self._pattern(plane), self._pattern(plane), self._scale(*CHROMA)
        if self._draw() < 0.4:
            second = self._add(Op.PRODUCT, first, second)
        middle = self._tint(self._between(0.2, 0.85), chroma)
        swings = (self._tint(self._between(-0.6, 0.6), chroma) for _ in range(2))
        return [self._linear(p, first, q, second, r - (p + q) / 2) for r, p, q in zip(middle, *swings, strict=True)]

    def _lit(self, colour: list[Field], light: Field) -> list[Field]:
        return [self._add(Op.PRODUCT, channel, light) for channel in colour]

    def _matte(self, plane: Plane, size: float, edge: float) -> Matte:
        distance = self._outline(plane, size)
        shadow, roundness = self._between(0, 0.5), self._between(0, 0.6)
        rim = self._step(distance, -0.6 * size, 0.3 * size)
        return Matte(
            self._step(distance, edge, 0),
            self._linear(-roundness, rim, self._between(-0.3, 0.3) / size, plane.x, 1 + roundness / 3),
            self._linear(shadow, self._step(distance, -0.2 * size, 0.4 * size), r=1 - shadow),
        )

    def _placed(self, scene: Plane) -> Plane:
        return self._warped(self._moved(scene, 0.9, self._scale(1, 2)), 0.3)

    def _with_object(self, behind: list[Field], scene: Plane, size: float) -> list[Field]:
        plane = self._placed(scene)
        matte = self._matte(plane, size, self._scale(*EDGE_WIDTHS))
        backs, fronts = self._lit(behind, matte.shadow), self._lit(self._material(plane), matte.light)
        return [self._add(Op.MIX, back, front, matte.cover) for back, front in zip(backs, fronts, strict=True)]

    def _program(self) -> Program:
        lines = np.array(self._lines, np.float32).reshape(-1, 7)
        return Program(lines[:, :4].astype(np.int32), lines[:, 4:].copy())

    def scene(self) -> Program:
        """Smaller objects lie before larger ones."""
        scene = self._warped(self._screen, 0.15)
        colour, count = self._material(scene), self._one_of(range(MOST_OBJECTS + 1))
        for size in sorted((self._scale(*OBJECT_SIZES) for _ in range(count)), reverse=True):
            colour = self._with_object(colour, scene, size)
        return self._program()

    def cutout(self, edge: float) -> Program:
        """One object's `Matte`, as the three channels. The light is a share of the brightest."""
        matte = self._matte(self._placed(self._screen), self._scale(*OBJECT_SIZES), edge)
        for field, gain in zip(matte, (1, 1 / BRIGHTEST_LIGHT, 1), strict=True):
            self._linear(gain, field)
        return self._program()
