"""Trainers as real programs, each in a process group of its own, which gets a scheduler's signals."""

import os
import signal
import sys

import pytest
from support.programs import output_of, started, survivors

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def guarded(program):
    """Put it in the block that a script needs where workers import it, as they do from Python 3.14 on."""
    return 'if __name__ == "__main__":' + program


PREEMPTED = """
    import signal, threading

    SIGNALS = signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGRTMIN
    trainer = int(os.environ.setdefault("TRAINER", str(os.getpid())))

    def save(number, frame):
        if os.getpid() != trainer:
            os.write(2, b"a worker ran the handler")

    signal.signal(signal.SIGUSR1, save)  # spawn runs this line again in each worker

    def slow(n):
        if n == 9000 and METHOD == "forkserver":
            time.sleep(0.7)  # so that the trainer asks whether the worker lives
        return n

    def send():
        while not has_started.wait(0.001):
            os.killpg(0, signal.SIGUSR1)

    if __name__ == "__main__":
        has_started = threading.Event()
        (sender := threading.Thread(target=send)).start()
        if METHOD is None:
            import headrace._loader.workers.launching as launching
            launching.has_native_hazard = lambda: True
        items = iter(hr.Loader(IterableWrapper(range(10_000)).map(slow), workers=2, start_method=METHOD))
        seen = [next(items), next(items)]
        has_started.set()
        sender.join()
        for number in SIGNALS:  # only now, as Lightning does
            signal.signal(number, save)
            os.killpg(0, number)
        print(seen + list(items) == list(range(10_000)))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver", None], ids=lambda each: each or "fresh")
def test_signals_to_the_group_reach_only_the_trainers_handlers_even_while_workers_start(tmp_path, method):
    assert output_of(PREEMPTED, tmp_path, METHOD=method) == "True"


def test_a_workers_signal_does_not_wake_the_trainers_event_loop(tmp_path):
    program = """
        import signal, socket
        from headrace.dataloader2 import DataLoader2, MultiProcessingReadingService

        ours, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno())
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        pipe = IterableWrapper(range(4)).sharding_filter().map(lambda _: signal.raise_signal(signal.SIGUSR1))
        print(len(list(DataLoader2(pipe, reading_service=MultiProcessingReadingService(2)))))
        wakeup.send(b"!")
        print(ours.recv(99))
    """
    assert output_of(guarded(program), tmp_path) == "4\nb'!'"


def test_what_a_step_starts_has_ordinary_signal_handling(tmp_path):
    program = """
        import signal, subprocess, warnings

        def deaths(number):
            warnings.filterwarnings("ignore", "This process .* is multi-threaded")
            if (child := os.fork()) == 0:
                signal.raise_signal(number)
                os._exit(0)
            forked = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            return forked, subprocess.run(["sh", "-c", f"kill -{number} $$"]).returncode

        print(list(hr.Loader(IterableWrapper([15, 10]).map(deaths), workers=1)))
    """
    assert output_of(guarded(program), tmp_path) == "[(-15, -15), (-10, -10)]"


STUCK = guarded("""
    import re

    def step(n):
        if n == 1:
            open("stuck", "w").close()
            STEP
        time.sleep(0.01)

    items = iter(hr.Loader(IterableWrapper(range(9)).map(step), workers=2))
    next(items)
    while not os.path.exists("stuck"):
        time.sleep(0.01)
    print("ready", flush=True)
    sys.stdin.read()
""")


def test_workers_follow_a_trainer_that_sigterm_ends(tmp_path):
    with started(STUCK.replace("STEP", "time.sleep(600)"), tmp_path) as trainer:
        assert trainer.stdout.readline() == "ready\n"
        os.killpg(trainer.pid, signal.SIGTERM)
        assert (trainer.wait(30), survivors(trainer)) == (-signal.SIGTERM, [])


def test_a_trainer_exits_although_a_worker_never_lets_go_of_the_interpreter(tmp_path):
    assert output_of(STUCK.replace("STEP", "re.match('(a+)+b', 'a' * 99)"), tmp_path) == "ready"


UNFINISHED = guarded("""
    with open("lines.txt", "w") as file:
        file.write("x\\n" * 9999)
    lines = hr.files("lines.txt").readlines()
    pipes = lines.shuffle().batch(2), lines.prefetch(2), lines.cycle().threadpool_map(str)
    options = {}, {"lanes": 2}, {"steps_per_epoch": 5}, {"workers": 1}, {"workers": 1, "start_method": "thread"}
    iterators = [iter(hr.Loader(pipe, **each)) for each in options for pipe in pipes]
    iterators += map(iter, pipes)
    print(len([next(each) for each in iterators for _ in range(2)]))
    HOLDER
""")


@pytest.mark.parametrize("holder", ["pass", "os.kept = iterators"])
def test_unfinished_iterators_are_silent_at_exit(tmp_path, holder):
    """What a module holds is freed last, when the globals of headrace's modules are already gone."""
    assert output_of(UNFINISHED.replace("HOLDER", holder), tmp_path) == "36"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="the default start is a fork")
def test_a_script_without_a_main_block_is_told_to_have_one(tmp_path):
    with started("list(hr.Loader(IterableWrapper([1]), workers=1))", tmp_path) as trainer:
        assert 'if __name__ == "__main__":' in trainer.communicate(timeout=60)[1].splitlines()[-1]
