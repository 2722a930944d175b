from pointdet.model import load_model


def test_the_outputs_that_come_with_the_boxes_may_be_asked_for():
    asked = load_model("second_kitti", None, outputs=["box_num", "voxel_num"]).graph.outputs
    assert "box_num" in asked and asked == load_model("second_kitti", None).graph.outputs
