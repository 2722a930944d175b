"""The part of Caffe's protobuf schema that we read, built without protoc.

A prototxt is parsed strictly, so a field that is not declared here is refused and never dropped.
Of a caffemodel only names and blobs are read, so only their messages need Caffe's field numbers.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

_ENUMS = {
    "Engine": "DEFAULT CAFFE CUDNN",
    "Operation": "PROD SUM MAX",
    "Phase": "TRAIN TEST",
    "Pool": "MAX AVE STOCHASTIC",
    "Rounding": "CEIL FLOOR",
    "Sharing": "STRICT PERMISSIVE",
    "Fan": "FAN_IN FAN_OUT AVERAGE",
}
_SIDES = "kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32 pad_h:uint32 pad_w:uint32"

# name:type, then * if repeated, =default and @number.
_MESSAGES = {
    "Shape": "dim:int64*@1",
    "Blob": "data:float*@5 double_data:double*@8",
    "Trained": "name:string@1 blobs:Blob*@7",
    "TrainedV1": "name:string@4 blobs:Blob*@6",
    "Model": "layers:TrainedV1*@2 layer:Trained*@100",
    "Net": """name:string input:string* input_shape:Shape* input_dim:int32* layer:Layer*
        layers:LayerV1* force_backward:bool debug_info:bool state:Rule""",
    "LayerV1": "name:string",
    "Layer": """name:string type:string bottom:string* top:string* phase:Phase include:Rule*
        exclude:Rule* param:Param* loss_weight:float* propagate_down:bool*
        batch_norm_param:BatchNorm concat_param:Concat convolution_param:Convolution
        dropout_param:Dropout eltwise_param:Eltwise flatten_param:Flatten input_param:Input
        permute_param:Permute pooling_param:Pooling prelu_param:PRelu relu_param:Relu
        reshape_param:Reshape scale_param:Scale sigmoid_param:Sigmoid slice_param:Slice
        softmax_param:Softmax""",
    "Rule": "phase:Phase=TEST",
    "Param": "name:string share_mode:Sharing lr_mult:float decay_mult:float",
    "Filler": """type:string value:float min:float max:float mean:float std:float sparse:int32
        variance_norm:Fan""",
    "BatchNorm": "use_global_stats:bool=true moving_average_fraction:float eps:float=1e-5",
    "Concat": "axis:int32=1 concat_dim:uint32",
    "Convolution": f"""num_output:uint32 bias_term:bool=true kernel_size:uint32* stride:uint32*
        pad:uint32* dilation:uint32* {_SIDES} group:uint32=1 axis:int32=1 force_nd_im2col:bool
        weight_filler:Filler bias_filler:Filler engine:Engine""",
    "Dropout": "dropout_ratio:float",
    "Eltwise": "operation:Operation=SUM coeff:float* stable_prod_grad:bool",
    "Flatten": "axis:int32=1 end_axis:int32=-1",
    "Input": "shape:Shape*",
    "Permute": "order:uint32*",
    "Pooling": f"""pool:Pool kernel_size:uint32* stride:uint32* pad:uint32* {_SIDES}
        global_pooling:bool round_mode:Rounding ceil_mode:bool=true engine:Engine""",
    "PRelu": "filler:Filler channel_shared:bool",
    "Relu": "negative_slope:float engine:Engine",
    "Reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "Scale": "axis:int32=1 num_axes:int32=1 bias_term:bool filler:Filler bias_filler:Filler",
    "Sigmoid": "engine:Engine",
    "Slice": "axis:int32=1 slice_point:uint32* slice_dim:uint32",
    "Softmax": "axis:int32=1 engine:Engine",
}


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe", syntax="proto2")
    for name, values in _ENUMS.items():
        # Each in its own message, since two have a value called MAX.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for position, text in enumerate(fields.split(), 1):
            message.field.append(_field(text, position))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _field(text: str, position: int) -> Any:
    text, _, number = text.partition("@")
    text, _, default = text.partition("=")
    name, kind = text.rstrip("*").split(":")
    label = _Field.LABEL_REPEATED if text.endswith("*") else _Field.LABEL_OPTIONAL
    field = _Field(name=name, number=int(number or position), label=label)
    if kind in _ENUMS:
        field.type, field.type_name = _Field.TYPE_ENUM, f".{kind}.Value"
    elif kind in _MESSAGES:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
    else:
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    if default:
        field.default_value = default
    return field
