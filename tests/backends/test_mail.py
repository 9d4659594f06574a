"""Programs that share a link, such as NCCL or MPI, take turns."""

from tinyfn.backends.mail import Mail


def test_a_callback_can_run_a_program_within_its_callers_turn():
    running = []

    def inner(position):
        running.append(position)
        return running.copy(), running.pop()

    def callback(position):
        return lambda: Mail([0]).run([lambda: inner(position)], linked=True)

    assert Mail([0, 1]).run([callback(0), callback(1)], linked=True) == [[([0], 0)], [([1], 1)]]
