"""Ctrl-C stops a long call, and the library works afterwards."""

import gc
import signal
import threading
import time

import numpy as np
import pytest

import hmmkit as hk
from hmmkit.core.threads import thread_count

RNG = np.random.default_rng(0)
SMALL = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), hk.Normal([0, 3], 1))
LARGE = hk.HMM(hk.Markov(RNG.dirichlet(np.ones(1000), 1000)), hk.Normal(np.arange(1000) / 1000, 1))
WIDE = hk.LinearGaussian(
    transition=0.9 * np.eye(60),
    transition_cov=np.eye(60),
    observation=RNG.normal(size=(1, 60)),
    observation_cov=1,
    start_mean=np.zeros(60),
    start_cov=np.eye(60),
)
# Each call, and a number of rows on which it would run for seconds at least.
CALLS = {
    "fit": (lambda x: hk.fit(x, SMALL, method="em", max_iter=len(x), tol=0), 10**5),
    "loglik": (LARGE.loglik, 10**6),
    "smooth": (LARGE.smooth, 40_000),
    "sample_posterior": (lambda x: hk.sample_posterior(x, SMALL, draws=len(x), burn_in=1), 10**5),
    "Kalman": (WIDE.loglik, 10**6),
}


@pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c_acts_within_a_second(name):
    call, length = CALLS[name]
    x, sent = np.where(RNG.random(length) < 0.3, np.nan, RNG.normal(size=length)), []
    call(x[: length // 50])  # compiles
    before = SMALL.loglik(x)

    def interrupt():
        sent.append(time.process_time())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    timer, handler = threading.Timer(0.3, interrupt), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        # Python drops an exception raised in a weak reference's callback, and other tests' garbage has many of those.
        gc.disable()
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            call(x)
    finally:
        timer.cancel()
        gc.enable()
        signal.signal(signal.SIGINT, handler)
    # Processor time, so that a busy machine cannot fail the test. Every thread adds to it.
    assert time.process_time() - sent[0] < thread_count()
    assert SMALL.loglik(x) == before
