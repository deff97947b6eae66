"""The fits of a cross-validation: every fold at one `C` after another, side by side if it pays."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self

from .._input.memory import TooLargeError, memory_limit
from .._input.read_samples import Labelled
from .._input.samples import Samples
from .._kernels.block_sizes import MULTIPLY_ADDS_PER_EXP
from .._linear import sums
from .._runtime.threads import count_shares, single_threaded
from .._solvers.costs import MOST_BYTES, PASS_OVERHEAD, pass_work
from .folds import Split
from .model import Model
from .trainer import Fitted, Settings, Trainer

FIT_COPIES = 20  # A fit peaks at about this many copies of its parameters.


class Path:
    """One fold's fits at one `l1_ratio`, each started from those before it."""

    def __init__(
        self,
        fold: Any,
        make_split: Callable[[], Split],
        l1_ratio: float,
        start: Model | None = None,
    ) -> None:
        self.fold, self.make_split, self.l1_ratio, self.start = fold, make_split, l1_ratio, start
        self.trail = list[Model]()
        self.kept: tuple[Split, Trainer] | None = None

    def split(self) -> Split:
        return self.kept[0] if self.kept else self.make_split()


class Search:
    """They share a progress bar and one warning. Leaving its `with` block stops any that remain."""

    def __init__(self, data: Labelled, settings: Settings, n_fits: int | None) -> None:
        sums.check_finite(data.samples)  # now, or the first fold would take the blame
        self.trainer = Trainer(data, replace(settings, progress=False))  # of all the rows
        # The folds share any copy in the other storage.
        self.data = data._replace(samples=self.trainer.data.restored(data.samples))
        self.of_folds, self.of_refit = list[tuple[float, str]](), list[str]()
        self.exits = contextlib.ExitStack()
        self.bar: Any = None
        if settings.progress:
            from tqdm.auto import tqdm

            bar = tqdm(desc="Cross-validating", total=n_fits, unit="fit")
            self.bar = self.exits.enter_context(bar)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.exits.close()

    def rounds(
        self,
        paths: Sequence[Path],
        first_C: float,
        next_C: Callable[[Fitted], float | None],
        tol: float,
    ) -> Iterator[list[Fitted]]:
        """Every path's fit at `first_C`, and then at each `next_C` after the first path's fit.

        That one finishes early, so the next round is queued before any thread falls idle.
        """
        n_threads, stop = self._count_threads(len(paths)), threading.Event()
        keeps = len(paths) * self._bytes_of_a_fold() <= MOST_BYTES
        pool = ThreadPoolExecutor(n_threads, "fastsoftmax")

        def fit_beside_others(path: Path, C: float, earlier: Callable[[], Fitted] | None) -> Fitted:
            if earlier:
                earlier()
            with single_threaded():
                return self._fit(path, C, tol, keeps, stop)

        def queue(path: Path, C: float, earlier: Any) -> Callable[[], Fitted]:
            """What gives the fit when it is called."""
            if n_threads > 1:
                return pool.submit(fit_beside_others, path, C, earlier).result
            return functools.cache(functools.partial(self._fit, path, C, tol, keeps, stop))

        def finish() -> None:
            stop.set()
            pool.shutdown(cancel_futures=True)

        self.exits.callback(finish)  # in case the caller fails, and so never resumes this
        try:
            queued = [queue(path, first_C, None) for path in paths]
            while queued:
                pairs = list(zip(paths, queued, strict=True))
                C = next_C(queued[0]())
                queued = [] if C is None else [queue(path, C, fit) for path, fit in pairs]
                yield [self._noted(path, fit()) for path, fit in pairs]
        finally:
            finish()

    def rounds_at(
        self, paths: Sequence[Path], Cs: Sequence[float], tol: float
    ) -> Iterator[list[Fitted]]:
        """The `rounds` at those values, from the smallest up."""
        rising = iter(sorted(Cs))
        return self.rounds(paths, next(rising), lambda _: next(rising, None), tol)

    def _fit(self, path: Path, C: float, tol: float, keeps: bool, stop: threading.Event) -> Fitted:
        if path.kept:
            split, trainer = path.kept
            trainer.stop = stop  # That of any earlier rounds has been set.
        else:
            split = path.make_split()
            settings = replace(self.trainer.settings, l1_ratio=path.l1_ratio, tol=tol)
            try:
                trainer = Trainer(self.data._replace(samples=split.train), settings, stop)
            except TooLargeError:
                raise
            except ValueError as error:
                raise ValueError(f"with fold {path.fold!r} left out: {error}") from None
            path.kept = (split, trainer) if keeps else None
        fitted = trainer.fit_after(path.trail, C, path.start)
        path.trail = [*path.trail[-1:], fitted.model]
        return fitted

    def _count_threads(self, n_paths: int) -> int:
        """One, where that leaves more of the work to threads: inside the kernels, or Dask's."""
        samples, settings = self.trainer.data.samples, self.trainer.settings
        if not isinstance(samples, Samples) or settings.callback:  # it may not expect threads
            return 1
        work = pass_work(self.trainer.data.problem(1.0, settings.l1_ratio)) - PASS_OVERHEAD
        n_threads = count_shares(work / MULTIPLY_ADDS_PER_EXP, samples.shape[0])
        if work < PASS_OVERHEAD or (n_threads > n_paths and not samples.is_sparse):
            return 1
        n_params = (samples.shape[1] + 1) * samples.n_classes
        n_bytes = 8 * FIT_COPIES * n_params + 3 * MOST_BYTES + self._bytes_of_a_fold()
        return max(min(n_threads, n_paths, int(memory_limit() / 2 / n_bytes)), 1)

    def _bytes_of_a_fold(self) -> float:
        """Its weights or counts, and the copies that a fit may keep of CSR rows."""
        samples = self.data.samples
        if not isinstance(samples, Samples):
            return 0
        return 16 * samples.y.size + 12 * getattr(samples.X, "n_entries", 0) + 64 * samples.shape[1]

    def _noted(self, path: Path, fitted: Fitted) -> Fitted:
        if fitted.message:
            where = f"At C={fitted.model.C:g}, with fold {path.fold!r} left out"
            self.of_folds.append((fitted.model.C, f"{where}: {fitted.message}"))
        if self.bar is not None:
            self.bar.update()
        return fitted

    def refit(self, near: Model) -> Model:
        """Fit all the rows with the penalty of one fold's model, starting from it."""
        fitted = self.trainer.but(l1_ratio=near.l1_ratio).fit_after([near], near.C)
        if fitted.message:
            self.of_refit.append(f"At C={near.C:g}, on all the rows: {fitted.message}")
        if self.bar is not None:
            self.bar.total = self.bar.n + 1  # a walk has no total until it ends
            self.bar.update()
        return fitted.model

    def messages(self, Cs: Sequence[float]) -> list[str]:
        """One warning at most for all the folds' fits at those `Cs`, and one for the final fit."""
        short = [message for C, message in self.of_folds if C in Cs]
        more = f" {len(short) - 1} more of the folds' fits fell short." if len(short) > 1 else ""
        return [first + more for first in short[:1]] + self.of_refit
