"""With the companion installed, every release of the harness starts and completes a turn."""

from tests.support.releases import FORMAT_3


def test_a_turn_completes_on_0_1_5(desktop, model):
    desktop.run("companion", "install")
    FORMAT_3.turn(desktop, model, "with the companion")
