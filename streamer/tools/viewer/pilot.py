"""The 3-D viewer's keyboard and mouse."""

from direct.showbase.ShowBase import ShowBase
from panda3d import core

_DEGREES_A_PIXEL, _WHEEL_STEP, _SPRINT = 0.18, 1.3, 4


class Pilot:
    HELP = "W A S D: fly      E, Q: up, down      drag: look      wheel: speed      Shift: faster      Esc: quit"

    def __init__(self, base: ShowBase, speed_m_per_s: float) -> None:
        self._base = base
        self._speed_m_per_s = speed_m_per_s
        self._dragged_from: tuple[float, float] | None = None
        # Or Shift would turn "wheel_up" into "shift-wheel_up".
        base.buttonThrowers[0].node().set_modifier_buttons(core.ModifierButtons())
        base.accept("wheel_up", self._change_speed, [_WHEEL_STEP])
        base.accept("wheel_down", self._change_speed, [1 / _WHEEL_STEP])

    def fly(self, seconds: float) -> None:
        camera = self._base.camera
        self._look(camera)
        right = self._held("d", "arrow_right") - self._held("a", "arrow_left")
        ahead = self._held("w", "arrow_up") - self._held("s", "arrow_down")
        up = self._held("e", "space") - self._held("q")
        way = camera.get_quat().xform(core.LVector3(right, ahead, 0)) + core.LVector3(0, 0, up)
        metres = self._speed_m_per_s * seconds * (_SPRINT if self._held("shift") else 1)
        camera.set_pos(camera.get_pos() + way.normalized() * metres)

    def _look(self, camera: core.NodePath) -> None:
        pointer = self._base.win.get_pointer(0)
        before = self._dragged_from
        self._dragged_from = (pointer.x, pointer.y) if self._held("mouse1", "mouse3") else None
        if before and self._dragged_from:
            camera.set_h(camera.get_h() - (pointer.x - before[0]) * _DEGREES_A_PIXEL)
            camera.set_p(min(max(camera.get_p() - (pointer.y - before[1]) * _DEGREES_A_PIXEL, -89), 89))

    def _held(self, *buttons: str) -> bool:
        return any(map(self._base.mouseWatcherNode.is_button_down, buttons))

    def _change_speed(self, factor: float) -> None:
        self._speed_m_per_s = min(max(self._speed_m_per_s * factor, 0.1), 10_000)
