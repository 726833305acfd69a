"""Seeded pipelines under seeded schedules, each with its result in NumPy."""

import random

import numpy as np

from workbench import te


def _clamp(i, n, lib):
    return lib.minimum(lib.maximum(i, 0), n - 1)


class _Te:
    minimum, maximum, where = te.min, te.max, staticmethod(te.if_then_else)

    @staticmethod
    def total(count, term):
        k = te.reduce_axis((0, count), "k")
        return te.sum(term(k), axis=k)

    @staticmethod
    def most(count, term):
        k, j = te.reduce_axis((0, count), "k"), te.reduce_axis((1, 3), "l")
        return te.max(term(k, j), axis=[k, j])


class _NumPy:
    minimum, maximum, where = np.minimum, np.maximum, staticmethod(np.where)

    @staticmethod
    def total(count, term):
        return sum(term(k) for k in range(count))

    @staticmethod
    def most(count, term):
        return np.max([term(k, j) for k in range(count) for j in (1, 2)], axis=0)


FORMULAS = {
    "pointwise": lambda a, b, i, j, h, w, lib: a[i, j] * 2 - b[i, j],
    "clamped": lambda a, b, i, j, h, w, lib: a[_clamp(i - 1, h, lib), j] + b[i, _clamp(j + 2, w, lib)],
    "padded": lambda a, b, i, j, h, w, lib: lib.where(i >= 1, a[i - 1, j], 7) + b[i, j],
    "reversed": lambda a, b, i, j, h, w, lib: a[h - 1 - i, j] - b[i, w - 1 - j],
    "strided": lambda a, b, i, j, h, w, lib: a[i // 2 * 2, j // 3] + b[i // 2, j],
    "sum": lambda a, b, i, j, h, w, lib: lib.total(3, lambda k: a[_clamp(i + k, h, lib), j] * (k + 1)),
    "row sum": lambda a, b, i, j, h, w, lib: lib.total(w, lambda k: a[i, k] - b[i, j]),
    "max": lambda a, b, i, j, h, w, lib: lib.most(2, lambda k, m: a[_clamp(i + k, h, lib), _clamp(j - m, w, lib)]),
}


class Case:
    """A chain or diamond of stages. Its schedule may be illegal, and must then be refused."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.log = []
        height, width = rng.randint(1, 9), rng.randint(1, 9)
        h, w = (te.var("h") if rng.random() < 0.15 else height), (te.var("w") if rng.random() < 0.15 else width)
        self.input = np.random.default_rng(seed).integers(-9, 10, (height, width)).astype(np.int32)
        tensors, arrays = [te.placeholder((h, w), "int32", "x")], [self.input]
        for at in range(rng.randint(1, 4)):
            name, other = rng.choice(list(FORMULAS)), rng.randrange(len(tensors))
            formula, a, b = FORMULAS[name], tensors[-1], tensors[other]
            self.log.append(f"t{at} = {name}({a.name}, {b.name})")
            tensors.append(te.compute((h, w), lambda i, j: formula(a, b, i, j, h, w, _Te), f"t{at}"))  # noqa: B023
            arrays.append(formula(arrays[-1], arrays[other], *np.indices((height, width)), height, width, _NumPy))
        self.args, self.expected = [tensors[0], tensors[-1]], arrays[-1].astype(np.int32)
        self.schedule = te.create_schedule(tensors[-1].op)
        self.on_gpu = rng.random() < 0.5

    def chance(self, probability):
        return self.random.random() < probability

    def do(self, owner, primitive, *args, **keywords):
        self.log.append(f"{getattr(owner, 'op', self.args[1]).name}.{primitive}{args}{keywords or ''}")
        return getattr(owner, primitive)(*args, **keywords)

    def arrange(self):
        s, rng = self.schedule, self.random
        for op in list(s.stages):
            self._add_stages(op.output())
        around = {}
        for op in reversed(list(s.stages)):
            stage = s[op]
            readers = [other for other in s.stages.values() if op in other.op.inputs]
            if readers and not stage.op.reduce_axis and not stage.directives and self.chance(0.15):
                self.do(stage, "compute_inline")
                around[stage] = self._common([around[reader] for reader in readers])
                continue
            places = self._common([around[reader] for reader in readers])
            outer = places[: rng.randint(1, len(places))] if places and self.chance(0.85) else []
            self._transform(stage)
            self._mark(stage, is_root=not outer)
            if outer:
                self._place(stage, outer)
            around[stage] = [*outer, *((stage, loop) for loop in stage.leaf_iter_vars)]
        return self

    @staticmethod
    def _common(paths):
        same = [all(a[1].expr is each[0][1].expr for a in each) for each in zip(*paths, strict=False)]
        return paths[0][: [*same, False].index(False)] if paths else []

    def _add_stages(self, tensor):
        s, rng = self.schedule, self.random
        if self.chance(0.15):
            tensor = self.do(s, "cache_write", tensor, "local")
        if self.chance(0.2):
            source = rng.choice(s[tensor].op.input_tensors)
            self.do(s, "cache_read", source, rng.choice(["shared", "local"]), [tensor])
        if s[tensor].op.reduce_axis and self.chance(0.2):
            parts = self.do(s[tensor], "split", s[tensor].op.reduce_axis[0], rng.randint(1, 3))
            self.do(s, "rfactor", tensor, rng.choice(parts), rng.randint(0, 2))

    def _transform(self, stage):
        rng = self.random
        summed = {axis.expr for axis in stage.op.reduce_axis}
        for _ in range(rng.randint(0, 3)):
            loops = stage.leaf_iter_vars
            at = rng.randrange(len(loops))
            pair = loops[at : at + 2]
            kinds = {loop.expr in summed for loop in pair}
            if len(pair) == 2 and len(kinds) == 1 and self.chance(0.25):
                made = [self.do(stage, "fuse", *pair)]
            elif len(pair) == 2 and kinds == {False} and self.chance(0.1):
                made = self.do(stage, "skew", *pair, rng.choice([1, -1, 2]))
            elif self.chance(0.3):
                made = self.do(stage, "reorder", *rng.sample(loops, len(loops))) or []
            else:
                made = self.do(
                    stage, "split", loops[at], **{rng.choice(["factor", "factor", "nparts"]): rng.randint(1, 4)}
                )
            summed.update(loop.expr for loop in made if loops[at].expr in summed)
        self.summed = summed

    def _mark(self, stage, is_root):
        kinds = ["threadIdx.x", "threadIdx.y", "vthread", "blockIdx.x", "blockIdx.y"] if self.on_gpu else ["parallel"]
        kinds = [*(kinds if is_root else kinds[:2]), "unroll", "vectorize"]
        self.random.shuffle(kinds)
        for loop in stage.leaf_iter_vars:
            if kinds and self.chance(0.5 if is_root else 0.25):
                kind = kinds.pop()
                if loop.expr in self.summed and kind != "unroll" and not kind.startswith("threadIdx"):
                    continue
                if kind in ("parallel", "unroll", "vectorize"):
                    self.do(stage, kind, loop)
                else:
                    self.do(stage, "bind", loop, te.thread_axis(kind))

    def _place(self, stage, outer):
        self.do(stage, "compute_at", *outer[-1])
        if self.on_gpu and self.chance(0.3):
            self.do(stage, "set_scope", "shared")
        if self.chance(0.2):
            self.do(stage, "store_at", *self.random.choice(outer)) if self.chance(0.7) else self.do(stage, "store_root")
        elif self.chance(0.1):
            self.do(stage, "double_buffer")
        if self.chance(0.1):
            self.do(stage, "storage_align", stage.op.axis[-2], 4, 1)
