from tests.support.launches import A10, T4, cards
from tests.support.snapshots import first, found, machine


def test_unlike_gpus_are_named_until_their_order_is_fixed():
    gpus = (*cards(A10), cards(T4, 2)[1])
    finding = first(machine(gpus=gpus))
    assert finding.evidence[:2] == ("1 x NVIDIA A10", "1 x Tesla T4")
    assert found(machine(gpus=gpus, env=finding.remedy.env)) == []
    assert found(machine(gpus=cards(A10, 2))) == []
