"""Times PyTorch, JAX and CuPy on the scoreboard's work.

    python3 benches/peers.py [FILTER...] [--json FILE]

The method is the scoreboard's: f64, warm, the host's clock, medians, and checked results. Where
linflow is given separate systems, the peers get them stacked as one batch, which is their best
case. Conjugate gradients are a loop of array operations with one read-back an iteration.
For programs, JAX has `jit` and `vmap`, and PyTorch replays a CUDA graph of batched operations.
A peer that is not installed is left out. The exit status is 1 if a row failed.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import scipy.sparse

# An array of NumPy, of SciPy or of a peer.
Array: TypeAlias = Any
# The work that is timed, and the check of its result on the host.
Work: TypeAlias = tuple[Callable[[], Array], Callable[[Array], bool]]

ROW_SECONDS = 0.2
MIN_SAMPLES = 3
rng = np.random.default_rng(0)


class Library(Protocol):
    def upload(self, host: Array) -> Array: ...
    def download(self, x: Array) -> Array: ...
    def wait(self) -> None: ...

    version: str


class Peer(Library, Protocol):
    def upload_sparse(self, host: Array) -> Array: ...
    def cholesky(self, a: Array) -> Array: ...
    def with_factor(self, factor: Array, b: Array) -> Array: ...
    def by_cholesky(self, a: Array, b: Array) -> Array: ...
    def by_lu(self, a: Array, b: Array) -> Array: ...
    def fft(self, x: Array) -> Array: ...


class Compiler(Library, Protocol):
    """A library that can run a whole function of batches as one call."""

    def solve(self, a: Array, b: Array) -> Array: ...
    def repeat(self, count: int, first: Array, step: Callable[[Array], Array]) -> Array: ...
    def compile(
        self, function: Callable[..., Array], example: list[Array]
    ) -> Callable[..., Array]: ...


class Torch:
    """Uses the `_ex` functions, which do not wait for the device to check for a failure."""

    def __init__(self) -> None:
        self.torch = importlib.import_module("torch")
        self.version = str(self.torch.__version__)
        warnings.filterwarnings("ignore", message="Sparse ")

    def upload(self, host: Array) -> Array:
        return self.torch.from_numpy(host).cuda()

    def upload_sparse(self, host: Array) -> Array:
        parts = map(self.upload, (host.indptr, host.indices, host.data))
        return self.torch.sparse_csr_tensor(*parts, size=host.shape)

    def download(self, x: Array) -> Array:
        return x.cpu().numpy()

    def wait(self) -> None:
        self.torch.cuda.synchronize()

    def cholesky(self, a: Array) -> Array:
        return self.torch.linalg.cholesky_ex(a).L

    def with_factor(self, factor: Array, b: Array) -> Array:
        return self.torch.cholesky_solve(b, factor)

    def by_cholesky(self, a: Array, b: Array) -> Array:
        return self.with_factor(self.cholesky(a), b)

    def by_lu(self, a: Array, b: Array) -> Array:
        return self.torch.linalg.solve_ex(a, b).result

    def fft(self, x: Array) -> Array:
        return self.torch.fft.fft(x)

    def solve(self, a: Array, b: Array) -> Array:
        """A graph cannot capture `cholesky_solve`."""
        factor, substitute = self.cholesky(a), self.torch.linalg.solve_triangular
        return substitute(factor.mT, substitute(factor, b, upper=False), upper=True)

    def repeat(self, count: int, first: Array, step: Callable[[Array], Array]) -> Array:
        return reduce(lambda state, _: step(state), range(count), first)

    def compile(self, function: Callable[..., Array], example: list[Array]) -> Callable[..., Array]:
        """The graph reads the example's memory, so other arguments are copied there."""
        function(*example)
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            results = function(*example)

        def replay(*arguments: Array) -> Array:
            for own, given in zip(example, arguments, strict=True):
                if given is not own:
                    own.copy_(self.torch.from_numpy(given))
            graph.replay()
            return results

        return replay


class Jax:
    def __init__(self) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.jax = importlib.import_module("jax")
        self.linalg = importlib.import_module("jax.scipy.linalg")
        self.jax.config.update("jax_enable_x64", True)
        self.version = str(self.jax.__version__)
        self.latest: Array = None

    def upload(self, host: Array) -> Array:
        return self.jax.device_put(host)

    def download(self, x: Array) -> Array:
        return np.asarray(x)

    def wait(self) -> None:
        self.jax.block_until_ready(self.latest)

    def solve(self, a: Array, b: Array) -> Array:
        return self.linalg.cho_solve(self.linalg.cho_factor(a, lower=True), b)

    def repeat(self, count: int, first: Array, step: Callable[[Array], Array]) -> Array:
        return self.jax.lax.fori_loop(0, count, lambda _, state: step(state), first)

    def compile(self, function: Callable[..., Array], example: list[Array]) -> Callable[..., Array]:
        compiled = self.jax.jit(self.jax.vmap(function)).lower(*example).compile()

        def call(*arguments: Array) -> Array:
            self.latest = compiled(*arguments)
            return self.latest

        return call


class Cupy:
    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")
        self.lapack = importlib.import_module("cupyx.lapack")
        self.linalg = importlib.import_module("cupyx.scipy.linalg")
        self.sparse = importlib.import_module("cupyx.scipy.sparse")
        self.version = str(self.cupy.__version__)

    def upload(self, host: Array) -> Array:
        return self.cupy.asarray(host)

    def upload_sparse(self, host: Array) -> Array:
        return self.sparse.csr_matrix(host)

    def download(self, x: Array) -> Array:
        return self.cupy.asnumpy(x)

    def wait(self) -> None:
        self.cupy.cuda.get_current_stream().synchronize()

    def cholesky(self, a: Array) -> Array:
        return self.cupy.linalg.cholesky(a)

    def with_factor(self, factor: Array, b: Array) -> Array:
        y = self.linalg.solve_triangular(factor, b, lower=True)
        return self.linalg.solve_triangular(factor, y, lower=True, trans="T")

    def by_cholesky(self, a: Array, b: Array) -> Array:
        return self.lapack.posv(a, b)

    def by_lu(self, a: Array, b: Array) -> Array:
        return self.cupy.linalg.solve(a, b)

    def fft(self, x: Array) -> Array:
        return self.cupy.fft.fft(x)


def near(expected: Array, tolerance: float = 1e-10) -> Callable[[Array], bool]:
    limit = tolerance * np.linalg.norm(expected)
    return lambda found: bool(np.linalg.norm(found - expected) <= limit)


def dominant(*shape: int) -> Array:
    """Symmetric matrices whose diagonal is their order."""
    n = shape[-1]
    noise = rng.random((*shape, n)) - 0.5
    return (noise + noise.swapaxes(-1, -2)) / 2 + n * np.eye(n)


def solves(peer: Peer, n: int, count: int, lu: bool = False) -> Work:
    a, x = dominant(count, n), 0.5 + rng.random((count, n, 1))
    if lu:
        a = np.roll(a, n // 2, axis=1)
    a, b = peer.upload(a), peer.upload(a @ x)
    solve = peer.by_lu if lu else peer.by_cholesky
    return lambda: peer.download(solve(a, b)), near(x)


def upload(peer: Peer, n: int) -> Work:
    host = rng.random((n, n))
    return lambda: peer.upload(host), near(host)


def dot(peer: Peer, n: int) -> Work:
    x, y = rng.random((2, n))
    on_x, on_y = peer.upload(x), peer.upload(y)
    return lambda: np.asarray(float(on_x.dot(on_y))), near(x @ y)


def gemm(peer: Peer, n: int) -> Work:
    a, b = rng.random((2, n, n))
    on_a, on_b, v = peer.upload(a), peer.upload(b), rng.random(n)
    return lambda: on_a @ on_b, lambda c: near(a @ (b @ v))(c @ v)


def llt(peer: Peer, n: int) -> Work:
    a, v = dominant(n), rng.random(n)
    on_a = peer.upload(a)
    return lambda: peer.cholesky(on_a), lambda low: near(a @ v)(low @ (low.T @ v))


def chain(peer: Peer, n: int, links: int) -> Work:
    a, x = dominant(n), 0.5 + rng.random((n, 1))
    factor = peer.cholesky(peer.upload(a))
    b = peer.upload(np.linalg.matrix_power(a, links) @ x)

    def run() -> Array:
        return peer.download(reduce(lambda y, _: peer.with_factor(factor, y), range(links), b))

    return run, near(x)


def cg(peer: Peer, side: int, dimensions: int, centre: float = 2, iterations: int = 10_000) -> Work:
    """Jacobi CG to 1e-8 on a grid's stencil, or on a line plain CG to 1e-10."""
    line = scipy.sparse.diags([-1.0, centre, -1.0], [-1, 0, 1], shape=(side, side))
    a = scipy.sparse.csr_matrix(reduce(scipy.sparse.kronsum, [line] * dimensions))
    a.eliminate_zeros()
    b = a @ (0.5 + rng.random(a.shape[0]))
    on_a, on_b = peer.upload_sparse(a), peer.upload(b)
    jacobi = peer.upload(1 / a.diagonal()) if dimensions > 1 else None
    tolerance = 1e-10 if jacobi is None else 1e-8
    limit = tolerance**2 * float(b @ b)

    def run() -> Array:
        x, r = 0 * on_b, 1 * on_b
        p = 1 * r if jacobi is None else jacobi * r
        rho = r.dot(p)
        for _ in range(iterations):
            q = on_a @ p
            alpha = rho / p.dot(q)
            x += alpha * p
            r -= alpha * q
            squares = r.dot(r)
            if float(squares) <= limit:
                break
            z = r if jacobi is None else jacobi * r
            rho, before = squares if jacobi is None else r.dot(z), rho
            p = z + rho / before * p
        return x

    # A solve that is cut short has only to get well on its way.
    reached = near(b, 2 * tolerance if iterations == 10_000 else 1e-2)
    return run, lambda x: reached(a @ x)


def fft(peer: Peer, n: int, from_host: bool) -> Work:
    x = rng.random(2 * n, dtype=np.float32).view(np.complex64)
    on_x, check = peer.upload(x), near(np.fft.fft(x.astype(np.complex128)), 1e-5)
    if from_host:
        return lambda: peer.download(peer.fft(peer.upload(x))), check
    return lambda: peer.fft(on_x), check


def wave(rows: int, cols: int, problems: Array, left: int = 0) -> Array:
    """The scoreboard's irregular matrices."""
    i, j = np.indices((rows, cols))
    return np.sin(1.0 + i + 7 * (j + left) + 13 * (np.asarray(problems)[..., None, None] % 97))


def kalman(peer: Compiler, count: int) -> Work:
    """One problem goes from the host to the host, and more stay on the device."""
    k = np.arange(count)
    model = [0.9 * np.eye(12) + 0.02 * wave(12, 12, 0), 0.1 * np.eye(12), wave(6, 12, 1), np.eye(6)]
    tracks = [wave(12, 1, k), np.eye(12) * (1 + 0.01 * (k % 97))[:, None, None], wave(6, 1, k, 1)]

    def update(
        solve: Callable[..., Array], model: list[Array], x: Array, p: Array, z: Array
    ) -> Array:
        f, q, h, r = model
        x, p = f @ x, f @ p @ f.mT + q
        hp = h @ p
        gain = solve(hp @ h.mT + r, hp).mT
        return x + gain @ (z - h @ x), p - gain @ hp

    on_device, check = (
        list(map(peer.upload, tracks)),
        near(update(np.linalg.solve, model, *tracks)[1]),
    )
    call = peer.compile(partial(update, peer.solve, list(map(peer.upload, model))), on_device)
    if count == 1:
        return lambda: list(map(peer.download, call(*tracks)))[1], check
    return lambda: call(*on_device)[1], check


def riccati(peer: Compiler, count: int) -> Work:
    k = np.arange(count)
    plants = [0.9 * np.eye(12) + 0.02 * wave(12, 12, k), wave(12, 4, k, 3)]
    costs = [np.eye(12), np.eye(4), np.zeros((4, 12))]

    def step(
        solve: Callable[..., Array], costs: list[Array], a: Array, b: Array, state: Array
    ) -> Array:
        pa = state[0] @ a
        w = b.mT @ pa
        gain = solve(b.mT @ (state[0] @ b) + costs[1], w)
        return a.mT @ pa + costs[0] - w.mT @ gain, gain

    few = partial(step, np.linalg.solve, costs, plants[0][:97], plants[1][:97])
    expected = reduce(lambda state, _: few(state), range(32), costs[::2])[1][k % 97]
    on_device, own_costs = list(map(peer.upload, plants)), list(map(peer.upload, costs))

    def gain(a: Array, b: Array) -> Array:
        return peer.repeat(32, tuple(own_costs[::2]), partial(step, peer.solve, own_costs, a, b))[1]

    call = peer.compile(gain, on_device)
    return lambda: call(*on_device), near(expected, 1e-8)


def ekf(peer: Jax, count: int) -> Work:
    """The step of `examples/ekf.rs`. Each tenth reading is gated, and the others shrink the variance."""
    jnp, k = peer.jax.numpy, np.arange(count)
    f, r = np.eye(4) + 0.1 * np.eye(4, k=2), np.diag([0.25, 1e-4])
    far, bearing, ones = 100.0 + k % 997, 1.0 * k, np.ones(count)
    targets = [
        np.stack([far * np.cos(bearing), far * np.sin(bearing), 3 * ones, -2 * ones], 1),
        np.eye(4) * ones[:, None, None],
        np.stack([far + np.where(k % 10, 0.5, 40.0), bearing + 0.005], 1),
    ]

    def measure(x: Array) -> Array:
        return jnp.stack([jnp.hypot(x[0], x[1]), jnp.arctan2(x[1], x[0])])

    def update(x: Array, p: Array, reading: Array) -> Array:
        x, p = f @ x, f @ p @ f.T + 1e-3 * np.eye(4)
        h, error = peer.jax.jacfwd(measure)(x), reading - measure(x)
        error = error.at[1].set((error[1] + np.pi) % (2 * np.pi) - np.pi)
        solved = peer.solve(h @ p @ h.T + r, jnp.column_stack([h @ p, error]))
        gain, passes = solved[:, :4].T, error @ solved[:, 4] < 9.21
        kept = np.eye(4) - gain @ h
        return jnp.where(passes, x + gain @ error, x), jnp.where(
            passes, kept @ p @ kept.T + gain @ r @ gain.T, p
        )

    on_device = list(map(peer.upload, targets))
    call = peer.compile(update, on_device)
    return lambda: call(*on_device)[1], lambda p: bool(
        ((p[:, 0, 0] + p[:, 1, 1] > 2) == (k % 10 == 0)).all()
    )


def peaks(peer: Jax, count: int) -> Work:
    """The fits of `examples/peaks.rs`, by its plain loop."""
    jnp, (ys, xs) = peer.jax.numpy, np.indices((5, 5), np.float32).reshape(2, 25)
    truth = np.float32([500, 2, 2, 1, 10]) + np.float32([0, 1, 1, 0, 0]) * (
        rng.random((count, 5), np.float32) - 0.5
    )

    def bell(exp: Callable[[Array], Array], p: Array) -> Array:
        return p[0] * exp(-0.5 * ((xs - p[1]) ** 2 + (ys - p[2]) ** 2) / p[3] ** 2) + p[4]

    def fit(start: Array, samples: Array) -> Array:
        def evaluate(p: Array) -> Array:
            j, r = peer.jax.jacfwd(partial(bell, jnp.exp))(p), samples - bell(jnp.exp, p)
            return p, (j[:, :, None] * j[:, None]).sum(0), (j * r[:, None]).sum(0), (r * r).sum()

        def step(state: Array) -> Array:
            steps, _, damping, best = state
            p, normal, gradient, cost = best
            trial = evaluate(
                p + peer.solve(normal + damping * jnp.diag(jnp.diag(normal)), gradient)
            )
            goes_on = (abs(trial[3] - cost) >= 1e-4 * jnp.maximum(trial[3], 1)) & (steps < 19)
            choose = partial(jnp.where, trial[3] < cost)
            return (
                steps + 1,
                goes_on,
                choose(damping / 10, damping * 10),
                tuple(map(choose, trial, best)),
            )

        first = (0, True, np.float32(1e-3), evaluate(start))
        return peer.jax.lax.while_loop(lambda state: state[1], step, first)[3][0]

    samples = bell(np.exp, truth.T[:, :, None]) + 5 * rng.standard_normal((count, 25), np.float32)
    on_device = [
        peer.upload(truth * (0.8 + 0.4 * rng.random((count, 5), np.float32))),
        peer.upload(samples),
    ]
    call = peer.compile(fit, on_device)
    return lambda: call(*on_device), lambda p: bool(abs(p - truth)[:, 1].mean() < 0.007)


NONLINEAR: dict[str, Callable[[Jax], Work]] = {
    "ekf/65536": partial(ekf, count=65536),
    "fit/gauss": partial(peaks, count=1 << 20),
}

PROGRAMS: dict[str, Callable[[Compiler], Work]] = {
    **{f"kalman/{count}": partial(kalman, count=count) for count in (1, 4096, 65536)},
    **{f"riccati/{count}": partial(riccati, count=count) for count in (4096, 65536)},
}

ROWS: dict[str, Callable[[Peer], Work]] = {
    **{f"join/{n}": partial(solves, n=n, count=64) for n in (16, 32, 64, 128, 256, 512)},
    "join/2048": partial(solves, n=2048, count=8),
    "join-lu/32": partial(solves, n=32, count=64, lu=True),
    "upload/4096": partial(upload, n=4096),
    "dot/4096": partial(dot, n=4096),
    **{f"gemm/{n}": partial(gemm, n=n) for n in (64, 4096)},
    "llt/4096": partial(llt, n=4096),
    "chain/64": partial(chain, n=64, links=8),
    **{f"batch/{n}": partial(solves, n=n, count=4096) for n in (16, 32, 64, 128)},
    "batch-lu/32": partial(solves, n=32, count=4096, lu=True),
    **{f"cg/2d-{side}": partial(cg, side=side, dimensions=2) for side in (32, 128, 512)},
    "cg/2d-2048": partial(cg, side=2048, dimensions=2, iterations=500),
    "cg/3d-64": partial(cg, side=64, dimensions=3),
    "cg-by-hand/16384": partial(cg, side=16384, dimensions=1, centre=4),
    "fft/1048576": partial(fft, n=1 << 20, from_host=False),
    "fft-host/1048576": partial(fft, n=1 << 20, from_host=True),
}


def median_us(peer: Library, work: Work) -> float:
    run, check = work
    run()
    peer.wait()
    times: list[float] = []
    while len(times) < MIN_SAMPLES or sum(times) < ROW_SECONDS:
        result = None
        start = time.perf_counter()
        result = run()
        on_host = isinstance(result, np.ndarray)
        if not on_host:
            peer.wait()
        times.append(time.perf_counter() - start)
    if not check(result if on_host else peer.download(result)):
        raise ArithmeticError("the result is wrong")
    return statistics.median(times) * 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description="Times other libraries on the scoreboard's work.")
    parser.add_argument("filters", nargs="*", help="run the rows whose id contains any of these")
    parser.add_argument("--json", type=Path, help="write the versions and the times here")
    options = parser.parse_args()

    # Each library, and the rows that it can do.
    kinds: dict[str, tuple[Callable[[], Library], dict[str, Callable[[Any], Work]]]] = {
        "PyTorch": (Torch, {**ROWS, **PROGRAMS}),
        "JAX": (Jax, {**PROGRAMS, **NONLINEAR}),
        "CuPy": (Cupy, {**ROWS}),
    }
    results: dict[str, dict[str, object]] = {}
    failed = False
    for name, (kind, rows) in kinds.items():
        try:
            peer = kind()
        except ImportError as error:
            print(f"{name} is left out: {error}")
            continue
        times: dict[str, float] = {}
        results[name] = {"version": peer.version, "us": times}
        print(f"{name} {peer.version}, µs")
        for row in (row for row in rows if any(part in row for part in options.filters or [""])):
            try:
                times[row] = median_us(peer, rows[row](peer))
                print(f"{row:<20} {times[row]:>12.1f}", flush=True)
            except Exception as error:  # noqa: BLE001 - one row's failure spares the others
                print(f"{row:<20} FAILED: {error}", flush=True)
                failed = True
            if options.json:
                options.json.write_text(json.dumps(results, indent=2) + "\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
