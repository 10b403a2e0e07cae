from tests.support.logs import CAME_UP, first, graded, logged, raised, start, words

SPECS = "specs=[{'node:192.0.2.7': 0.001, 'GPU': 1.0}, {'GPU': 1.0}]"


def waiting(*seconds):
    said = "Waiting for creating a placement group of specs for {} seconds. {}"
    return "".join(logged(said.format(time, SPECS)) for time in seconds)


def test_it_says_who_waits_for_whom_and_at_which_address():
    connecting = logged("Connecting to existing Ray cluster at address: 10.1.0.2:6379...")
    finding = first(start() + connecting + waiting(10, 30, 70))
    assert (finding.id, finding.severity.value) == ("ray-placement", "error")
    assert "2 GPUs from the Ray cluster at 10.1.0.2" in finding.title
    assert "192.0.2.7" in finding.title
    assert "VLLM_HOST_IP" in words(finding)


def test_a_short_wait_is_a_warning_and_one_that_ends_is_nothing():
    assert graded(start() + waiting(10)) == ["warning ray-placement"]
    assert graded(start() + waiting(10, 30, 70) + CAME_UP) == []


def test_a_node_that_ray_sees_no_gpu_on():
    text = raised("ValueError: Current node has no GPU available. current_node_resource={}")
    assert graded(text) == ["error ray-placement"]
