"""Head outputs to boxes, by falling score.

A box is a float32 row `x y z length width height yaw score class`, then `vx vy` if there is a
velocity. A negative score marks a box that NMS must ignore.
"""

from pointdet.plugins.box_decoding.anchors import AnchorDecoder, DecodeAnchors
from pointdet.plugins.box_decoding.centers import CenterDecoder, DecodeCenters

LAYERS = (AnchorDecoder, CenterDecoder, DecodeAnchors, DecodeCenters)
