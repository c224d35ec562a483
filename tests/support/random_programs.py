"""Arbitrary programs, by the rules of docs/gguf-format.md."""

from typing import NamedTuple

from hypothesis import strategies as st

from tests.support.synthetic import LINEAR, SAME_SIZE, TYPES, Network

HALVING = [(3, 2, 0), (3, 2, 1), (6, 2, 2)]
WIDTHS = [1, 2, 3, 5, 7, 8, 8, 12, 16, 24, 32, 32, 33, 40, 64, 72, 96]


class Wanted(NamedTuple):
    form: str  # map, tokens, vector or condition
    level: int
    channels: int


class Grower:
    """Grows a program backwards from its result, so that every call is used."""

    def __init__(self, random, for_cuda):
        self.random = random
        self.unit = 8 if for_cuda else 1  # of the channels of norms, joins and attention
        self.halving = HALVING[:2] if for_cuda else HALVING
        self.widths = random.sample(WIDTHS, random.randint(1, 4))
        self.levels = range(-random.choice([0, 0, 1, 2]), random.randint(0, 3) + 1)
        sides = [1, 1, 2, 3, 4, 5, 8, 9][: 3 if len(self.levels) > 3 else None]
        self.network = Network(
            random.choice(["unet", "upsampler", "classifier", "classifier"]),
            *(random.choice(sides) << self.levels[-1] for _ in range(2)),
            random.choice([1, 3, *self.widths]),
            types=tuple(random.choices(TYPES, k=random.randint(1, 4))),
        )
        self.made = {}  # the calls that give each kind of value
        self.inputs = {}

    def grown(self):
        network, depth = self.network, self.random.randint(0, 8)
        if network.kind == "classifier":
            self.value(Wanted("vector", 0, max(self.random.choice(self.widths), 2)), depth)
        else:
            self.value(Wanted("map", 0, network.image_channels * self.random.randint(1, 2)), depth)
        return network

    def value(self, wanted, depth):
        earlier = self.made.setdefault(wanted, [])
        if earlier and (depth <= 0 or self.random.random() < 0.5):
            return self.random.choice(earlier)
        if depth <= 0 or len(self.network.calls) > 40:
            call = self.shortest(wanted)
        else:
            ways = [self.conv, self.conv, self.norm, self.norm, self.concat, self.other, self.other]
            while not (call := self.random.choice(ways)(wanted, depth - 1)):
                pass  # that operation gives no such value
        earlier.append(call)
        return call

    def shortest(self, wanted):
        form, level, channels = wanted
        if form in ("tokens", "vector") or level != 0:
            return self.reshaped(wanted, 0, step=-1 if level > 0 else 1)
        names = ["image"] if form == "map" else ["time", "label"]
        name = self.random.choice(names[: 1 if self.network.kind == "classifier" else 2])
        if name not in self.inputs:
            self.inputs[name] = self.declared(name, self.random.choice([channels, *self.widths]))
        x = self.inputs[name]
        if self.network.channels[x] == channels:
            return x
        return self.network.conv(x, channels, self.geometry(form))

    def declared(self, name, channels):
        if name == "label":
            classes = self.random.randint(1, 5)
            return self.network.add(name, channels, (), [channels, classes], (classes, channels))
        return self.network.image() if name == "image" else self.network.time(channels)

    def geometry(self, form):
        return self.random.choice([LINEAR, SAME_SIZE, SAME_SIZE]) if form == "map" else LINEAR

    def pair(self, first, second, depth):
        """Either may be made first, and either may be the deeper."""
        order = self.random.sample([0, 1], 2)
        depths = self.random.sample([depth, self.random.randint(0, depth)], 2)
        found = {i: self.value((first, second)[i], depths[i]) for i in order}
        return found[0], found[1]

    def perhaps_conditions(self, first, second):
        """A vector comes of the image if either of its operands does."""
        both = [first, second]
        if first.form == "vector" and (i := self.random.randrange(4)) < 2:
            both[i] = both[i]._replace(form="condition")
        return both

    def conv(self, wanted, depth):
        random, geometry = self.random, self.geometry(wanted.form)
        x = wanted._replace(channels=random.choice(self.widths))
        if wanted.form == "map" and wanted.level - 1 in self.levels and random.random() < 0.4:
            x, geometry = x._replace(level=x.level - 1), random.choice(self.halving)
        addend, scale, chance = 0, random.choice([1, 1, 0.7, 0.001]), random.random()
        if chance < 0.3:
            x = self.value(x, depth)
        elif chance < 0.5:
            (x, addend), scale = self.pair(x, Wanted("condition", 0, wanted.channels), depth), 1
        else:
            x, addend = self.pair(*self.perhaps_conditions(x, wanted), depth)
        return self.network.conv(x, wanted.channels, geometry, addend, scale)

    def norm(self, wanted, depth):
        if wanted.channels % self.unit:
            return None
        if wanted.channels < 200 and self.random.random() < 0.4:
            x, modulation = self.pair(wanted, Wanted("condition", 0, 2 * wanted.channels), depth)
        else:
            x, modulation = self.value(wanted, depth), 0
        silu, epsilon = self.random.randint(0, 1), self.random.choice([1, 0.3])
        return self.network.norm(x, self.divisor(wanted.channels), silu, modulation, epsilon)

    def concat(self, wanted, depth):
        if wanted.channels % self.unit or wanted.channels == self.unit:
            return None
        first = self.random.randrange(self.unit, wanted.channels, self.unit)
        if wanted.channels % (2 * self.unit) == 0 and self.random.random() < 0.5:
            first = wanted.channels // 2
        parts = (wanted._replace(channels=count) for count in (first, wanted.channels - first))
        operands = self.pair(*self.perhaps_conditions(*parts), depth)
        return self.network.add("concat", wanted.channels, operands)

    def other(self, wanted, depth):
        (form, _, channels), chance = wanted, self.random.random()
        if form == "condition" or chance < 0.2:
            name = "silu" if form == "condition" and chance > 0.3 else "relu"
            return self.network.add(name, channels, [self.value(wanted, depth)])
        if form != "vector" and chance < 0.45 and channels < 100 and channels % self.unit == 0:
            qkv = self.value(wanted._replace(channels=3 * channels), depth)
            return self.network.add("attention", channels, [qkv], [self.divisor(channels)])
        return self.reshaped(wanted, depth, self.random.choice([-1, 1]))

    def reshaped(self, wanted, depth, step):
        """From a value of another form, or from a map that lies `step` levels away."""
        (form, level, channels), weight = wanted, None
        if form == "map":
            name, level = "upsample" if step > 0 else "downsample", level + step
            if level not in self.levels:
                return None
        elif form == "tokens":
            pixels = self.network.height * self.network.width * 4**-level
            name, weight = "tokens", (1 + int(pixels), channels)
        else:
            name, level = (
                self.random.choice(["mean", "first_token"]),
                self.random.choice(self.levels),
            )
        x = self.value(Wanted("tokens" if name == "first_token" else "map", level, channels), depth)
        return self.network.add(name, channels, [x], weight=weight)

    def divisor(self, number):
        return self.random.choice([n for n in range(1, number + 1) if number % n == 0])


def random_network(random, for_cuda=False):
    """`for_cuda` keeps to what our CUDA kernels serve."""
    return Grower(random, for_cuda).grown()


def networks(for_cuda=False):
    return st.builds(random_network, st.randoms(use_true_random=True), st.just(for_cuda))
