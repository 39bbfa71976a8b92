"""A rig as one `Character`, so that an `Actor` made from the model takes all of it."""

import numpy as np
from panda3d import core

from streamer.engines.panda3d import gil
from streamer.formats.gltf import baked, clips
from streamer.model.grid import Array

_TABLES = "xyzhprijk"
_JOINT_BYTES, _BLEND_BYTES, _TABLE_BYTES = 1024, 256, 96  # What Panda3D keeps for each, roughly.


class Skeleton:
    def __init__(self, name: str, rig: baked.Rig) -> None:
        self.character = core.Character(name)
        self.nbytes = _JOINT_BYTES * len(rig.joints)
        self._rig = rig
        bundle = self.character.get_bundle(0)
        bundle.frame_blend_flag = not rig.is_stepped
        self.joints = self._make_joints(bundle)
        self._transforms = [core.JointVertexTransform(each) for each in gil.in_turns(self.joints)]
        morph, self._sliders = core.PartGroup(bundle, "morph"), []
        for each in gil.in_turns(rig.slider_groups):
            group = core.PartGroup(morph, each.name)
            sliders = (core.CharacterSlider(group, *default) for default in each.defaults.items())
            self._sliders.append(list(map(core.CharacterVertexSlider, sliders)))
        bundle.sort_descendants()  # Binding pairs parts with channels in the order of their names.
        self.character.force_update()

    def add_clips(self) -> None:
        is_y_up = core.LVector3.forward() == (0, 0, 1)
        for clip in gil.in_turns(self._rig.clips):
            bundle = core.AnimBundle(clip.name, clip.rate_hz, clip.frames)
            channels: dict[int | None, core.AnimGroup] = {None: core.AnimGroup(bundle, "<skeleton>")}
            # Still joints get channels too. The one that Panda3D would make up has its scale for its position.
            for number, tables in gil.in_turns(enumerate(clip.joints)):
                joint = self._rig.joints[number]
                channels[number] = channel = core.AnimChannelMatrixXfmTable(channels[joint.parent], joint.name)
                for letter, table in zip(_TABLES, _y_up(tables) if is_y_up else tables, strict=True):
                    channel.set_table(letter, self._table(table))
            morph = core.AnimGroup(bundle, "morph")
            for number, tables in gil.in_turns(clip.sliders.items()):
                sliders = self._rig.slider_groups[number]
                group = core.AnimGroup(morph, sliders.name)
                for name, table in zip(sliders.defaults, tables, strict=True):
                    core.AnimChannelScalarTable(group, name).set_table(self._table(table))
            bundle.sort_descendants()
            self.character.add_child(core.AnimBundleNode(self.character.name, bundle))

    def slider_name(self, group: int, morph: baked.Morph) -> core.InternalName:
        return self._sliders[group][morph.slider].get_name()

    def slider_table(self, group: int, morphs: list[baked.Morph]) -> core.SliderTable:
        table = core.SliderTable()
        for each in morphs:
            table.add_slider(self._sliders[group][each.slider], core.SparseArray.range(each.rows.start, len(each.rows)))
        return core.SliderTable.register_table(table)

    def blend_table(self, blends: baked.Blends) -> tuple[core.TransformBlendTable, Array]:
        """The table, and each vertex's row of it. Panda3D has no way to fill one in bulk."""
        table, rows = core.TransformBlendTable(), np.empty(len(blends.joints), np.uint32)
        for row in gil.in_turns(range(len(rows))):
            blend = core.TransformBlend()
            for joint, weight in zip(blends.joints[row].tolist(), blends.weights[row].tolist(), strict=True):
                if weight:
                    blend.add_transform(self._transforms[joint], weight)
            rows[row] = table.add_blend(blend)
        table.set_rows(core.SparseArray.lower_on(len(blends.of_vertex)))
        self.nbytes += _BLEND_BYTES * len(rows)
        return table, rows.astype(np.uint16 if len(rows) <= 2**16 else np.uint32)[blends.of_vertex]

    def _make_joints(self, bundle: core.PartBundle) -> list[core.CharacterJoint]:
        """Panda3D takes a joint's net transform at birth for its bind pose, and glTF's need not be its pose at rest.

        So while they are made, all joints are frozen flat, and the root's transform stands in for each one's parent.
        """
        top, joints = core.PartGroup(bundle, "<skeleton>"), list[core.CharacterJoint]()
        for each in gil.in_turns(self._rig.joints):
            bundle.set_root_xform(core.LMatrix4(*each.bound_under))
            bundle.force_update()
            parent = top if each.parent is None else joints[each.parent]
            joints.append(core.CharacterJoint(self.character, bundle, parent, each.name, core.LMatrix4(*each.matrix)))
            joints[-1].apply_freeze(core.TransformState.make_identity())
        bundle.set_root_xform(core.LMatrix4.ident_mat())
        for joint in joints:
            joint.clear_forced_channel()
        return joints

    def _table(self, data: bytes) -> core.CPTA_float:
        self.nbytes += len(data) + _TABLE_BYTES
        return core.CPTA_float(core.PTA_float(memoryview(data).cast("f")))


def _y_up(tables: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """The same turns, for a Panda3D that is set to "y-up-left", as Ursina sets it. Its angles are about other axes."""
    halves = np.radians(np.broadcast_arrays(*(np.frombuffer(each, np.float32) for each in tables[3:6]))) / 2.0
    (sh, sp, sr), (ch, cp, cr) = np.sin(halves), np.cos(halves)
    x, y = ch * sp * cr - sh * cp * sr, ch * cp * sr + sh * sp * cr
    z, w = sh * cp * cr + ch * sp * sr, ch * cp * cr - sh * sp * sr
    unused = np.zeros((1, 3))
    return (*tables[:3], *clips.joint_tables(unused, np.column_stack([-x, -y, z, w]), unused)[3:6], *tables[6:])
