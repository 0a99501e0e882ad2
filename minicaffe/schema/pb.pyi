# Generated from proto/caffe.proto by proto/compile.py. Do not edit.

from collections.abc import Iterable, Mapping
from typing import Final

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer as _Messages
from google.protobuf.internal.containers import RepeatedScalarFieldContainer as _Scalars
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message

DESCRIPTOR: Final[FileDescriptor]
Phase: Final[EnumTypeWrapper]
TRAIN: Final[int]
TEST: Final[int]

class BlobShape(Message):
    dim: Final[_Scalars[int]]
    def __init__(self, *, dim: Iterable[int] | None = ...) -> None: ...

class BlobProto(Message):
    RawType: Final[EnumTypeWrapper]
    DOUBLE: Final[int]
    FLOAT: Final[int]
    FLOAT16: Final[int]
    INT: Final[int]
    UINT: Final[int]
    shape: Final[BlobShape]
    data: Final[_Scalars[float]]
    diff: Final[_Scalars[float]]
    double_data: Final[_Scalars[float]]
    double_diff: Final[_Scalars[float]]
    num: int
    channels: int
    height: int
    width: int
    raw_data_type: int
    raw_data: bytes
    def __init__(self, *, shape: BlobShape | Mapping[str, object] | None = ..., data: Iterable[float] | None = ..., diff: Iterable[float] | None = ..., double_data: Iterable[float] | None = ..., double_diff: Iterable[float] | None = ..., num: int | None = ..., channels: int | None = ..., height: int | None = ..., width: int | None = ..., raw_data_type: int | str | None = ..., raw_data: bytes | None = ...) -> None: ...

class BlobProtoVector(Message):
    blobs: Final[_Messages[BlobProto]]
    def __init__(self, *, blobs: Iterable[BlobProto | Mapping[str, object]] | None = ...) -> None: ...

class Datum(Message):
    channels: int
    height: int
    width: int
    data: bytes
    label: int
    float_data: Final[_Scalars[float]]
    encoded: bool
    def __init__(self, *, channels: int | None = ..., height: int | None = ..., width: int | None = ..., data: bytes | None = ..., label: int | None = ..., float_data: Iterable[float] | None = ..., encoded: bool | None = ...) -> None: ...

class NamedArray(Message):
    name: str
    dtype: str
    shape: Final[BlobShape]
    data: bytes
    def __init__(self, *, name: str | None = ..., dtype: str | None = ..., shape: BlobShape | Mapping[str, object] | None = ..., data: bytes | None = ...) -> None: ...

class NetParameter(Message):
    name: str
    input: Final[_Scalars[str]]
    input_shape: Final[_Messages[BlobShape]]
    input_dim: Final[_Scalars[int]]
    force_backward: bool
    state: Final[NetState]
    debug_info: bool
    layer: Final[_Messages[LayerParameter]]
    layers: Final[_Messages[V1LayerParameter]]
    mem_param: Final[MemoryOptimizationParameter]
    class_name: Final[_Scalars[str]]
    columns: str
    def __init__(self, *, name: str | None = ..., input: Iterable[str] | None = ..., input_shape: Iterable[BlobShape | Mapping[str, object]] | None = ..., input_dim: Iterable[int] | None = ..., force_backward: bool | None = ..., state: NetState | Mapping[str, object] | None = ..., debug_info: bool | None = ..., layer: Iterable[LayerParameter | Mapping[str, object]] | None = ..., layers: Iterable[V1LayerParameter | Mapping[str, object]] | None = ..., mem_param: MemoryOptimizationParameter | Mapping[str, object] | None = ..., class_name: Iterable[str] | None = ..., columns: str | None = ...) -> None: ...

class NetState(Message):
    phase: int
    level: int
    stage: Final[_Scalars[str]]
    def __init__(self, *, phase: int | str | None = ..., level: int | None = ..., stage: Iterable[str] | None = ...) -> None: ...

class NetStateRule(Message):
    phase: int
    min_level: int
    max_level: int
    stage: Final[_Scalars[str]]
    not_stage: Final[_Scalars[str]]
    def __init__(self, *, phase: int | str | None = ..., min_level: int | None = ..., max_level: int | None = ..., stage: Iterable[str] | None = ..., not_stage: Iterable[str] | None = ...) -> None: ...

class ParamSpec(Message):
    DimCheckMode: Final[EnumTypeWrapper]
    STRICT: Final[int]
    PERMISSIVE: Final[int]
    name: str
    share_mode: int
    lr_mult: float
    decay_mult: float
    def __init__(self, *, name: str | None = ..., share_mode: int | str | None = ..., lr_mult: float | None = ..., decay_mult: float | None = ...) -> None: ...

class FillerParameter(Message):
    VarianceNorm: Final[EnumTypeWrapper]
    FAN_IN: Final[int]
    FAN_OUT: Final[int]
    AVERAGE: Final[int]
    type: str
    value: float
    min: float
    max: float
    mean: float
    std: float
    sparse: int
    variance_norm: int
    def __init__(self, *, type: str | None = ..., value: float | None = ..., min: float | None = ..., max: float | None = ..., mean: float | None = ..., std: float | None = ..., sparse: int | None = ..., variance_norm: int | str | None = ...) -> None: ...

class LayerParameter(Message):
    name: str
    type: str
    bottom: Final[_Scalars[str]]
    top: Final[_Scalars[str]]
    phase: int
    loss_weight: Final[_Scalars[float]]
    param: Final[_Messages[ParamSpec]]
    blobs: Final[_Messages[BlobProto]]
    propagate_down: Final[_Scalars[bool]]
    include: Final[_Messages[NetStateRule]]
    exclude: Final[_Messages[NetStateRule]]
    transform_param: Final[TransformationParameter]
    loss_param: Final[LossParameter]
    accuracy_param: Final[AccuracyParameter]
    argmax_param: Final[ArgMaxParameter]
    batch_norm_param: Final[BatchNormParameter]
    bias_param: Final[BiasParameter]
    clip_param: Final[ClipParameter]
    concat_param: Final[ConcatParameter]
    contrastive_loss_param: Final[ContrastiveLossParameter]
    convolution_param: Final[ConvolutionParameter]
    crop_param: Final[CropParameter]
    data_param: Final[DataParameter]
    dropout_param: Final[DropoutParameter]
    dummy_data_param: Final[DummyDataParameter]
    eltwise_param: Final[EltwiseParameter]
    elu_param: Final[ELUParameter]
    embed_param: Final[EmbedParameter]
    exp_param: Final[ExpParameter]
    flatten_param: Final[FlattenParameter]
    hdf5_data_param: Final[HDF5DataParameter]
    hdf5_output_param: Final[HDF5OutputParameter]
    hinge_loss_param: Final[HingeLossParameter]
    image_data_param: Final[ImageDataParameter]
    infogain_loss_param: Final[InfogainLossParameter]
    inner_product_param: Final[InnerProductParameter]
    input_param: Final[InputParameter]
    log_param: Final[LogParameter]
    lrn_param: Final[LRNParameter]
    memory_data_param: Final[MemoryDataParameter]
    mvn_param: Final[MVNParameter]
    parameter_param: Final[ParameterParameter]
    pooling_param: Final[PoolingParameter]
    power_param: Final[PowerParameter]
    prelu_param: Final[PReLUParameter]
    python_param: Final[PythonParameter]
    recurrent_param: Final[RecurrentParameter]
    reduction_param: Final[ReductionParameter]
    relu_param: Final[ReLUParameter]
    reshape_param: Final[ReshapeParameter]
    scale_param: Final[ScaleParameter]
    sigmoid_param: Final[SigmoidParameter]
    softmax_param: Final[SoftmaxParameter]
    spp_param: Final[SPPParameter]
    slice_param: Final[SliceParameter]
    swish_param: Final[SwishParameter]
    tanh_param: Final[TanHParameter]
    threshold_param: Final[ThresholdParameter]
    tile_param: Final[TileParameter]
    window_data_param: Final[WindowDataParameter]
    permute_param: Final[PermuteParameter]
    prior_box_param: Final[PriorBoxParameter]
    norm_param: Final[NormalizeParameter]
    detection_output_param: Final[DetectionOutputParameter]
    shuffle_channel_param: Final[ShuffleChannelParameter]
    relu6_param: Final[ReLU6Parameter]
    crop_center_param: Final[CropCenterParameter]
    bn_param: Final[BNParameter]
    upsample_param: Final[UpsampleParameter]
    interp_param: Final[InterpParameter]
    roi_pooling_param: Final[ROIPoolingParameter]
    psroi_pooling_param: Final[PSROIPoolingParameter]
    smooth_l1_loss_param: Final[SmoothL1LossParameter]
    lstm_param: Final[LSTMParameter]
    transpose_param: Final[TransposeParameter]
    reverse_param: Final[ReverseParameter]
    def __init__(self, *, name: str | None = ..., type: str | None = ..., bottom: Iterable[str] | None = ..., top: Iterable[str] | None = ..., phase: int | str | None = ..., loss_weight: Iterable[float] | None = ..., param: Iterable[ParamSpec | Mapping[str, object]] | None = ..., blobs: Iterable[BlobProto | Mapping[str, object]] | None = ..., propagate_down: Iterable[bool] | None = ..., include: Iterable[NetStateRule | Mapping[str, object]] | None = ..., exclude: Iterable[NetStateRule | Mapping[str, object]] | None = ..., transform_param: TransformationParameter | Mapping[str, object] | None = ..., loss_param: LossParameter | Mapping[str, object] | None = ..., accuracy_param: AccuracyParameter | Mapping[str, object] | None = ..., argmax_param: ArgMaxParameter | Mapping[str, object] | None = ..., batch_norm_param: BatchNormParameter | Mapping[str, object] | None = ..., bias_param: BiasParameter | Mapping[str, object] | None = ..., clip_param: ClipParameter | Mapping[str, object] | None = ..., concat_param: ConcatParameter | Mapping[str, object] | None = ..., contrastive_loss_param: ContrastiveLossParameter | Mapping[str, object] | None = ..., convolution_param: ConvolutionParameter | Mapping[str, object] | None = ..., crop_param: CropParameter | Mapping[str, object] | None = ..., data_param: DataParameter | Mapping[str, object] | None = ..., dropout_param: DropoutParameter | Mapping[str, object] | None = ..., dummy_data_param: DummyDataParameter | Mapping[str, object] | None = ..., eltwise_param: EltwiseParameter | Mapping[str, object] | None = ..., elu_param: ELUParameter | Mapping[str, object] | None = ..., embed_param: EmbedParameter | Mapping[str, object] | None = ..., exp_param: ExpParameter | Mapping[str, object] | None = ..., flatten_param: FlattenParameter | Mapping[str, object] | None = ..., hdf5_data_param: HDF5DataParameter | Mapping[str, object] | None = ..., hdf5_output_param: HDF5OutputParameter | Mapping[str, object] | None = ..., hinge_loss_param: HingeLossParameter | Mapping[str, object] | None = ..., image_data_param: ImageDataParameter | Mapping[str, object] | None = ..., infogain_loss_param: InfogainLossParameter | Mapping[str, object] | None = ..., inner_product_param: InnerProductParameter | Mapping[str, object] | None = ..., input_param: InputParameter | Mapping[str, object] | None = ..., log_param: LogParameter | Mapping[str, object] | None = ..., lrn_param: LRNParameter | Mapping[str, object] | None = ..., memory_data_param: MemoryDataParameter | Mapping[str, object] | None = ..., mvn_param: MVNParameter | Mapping[str, object] | None = ..., parameter_param: ParameterParameter | Mapping[str, object] | None = ..., pooling_param: PoolingParameter | Mapping[str, object] | None = ..., power_param: PowerParameter | Mapping[str, object] | None = ..., prelu_param: PReLUParameter | Mapping[str, object] | None = ..., python_param: PythonParameter | Mapping[str, object] | None = ..., recurrent_param: RecurrentParameter | Mapping[str, object] | None = ..., reduction_param: ReductionParameter | Mapping[str, object] | None = ..., relu_param: ReLUParameter | Mapping[str, object] | None = ..., reshape_param: ReshapeParameter | Mapping[str, object] | None = ..., scale_param: ScaleParameter | Mapping[str, object] | None = ..., sigmoid_param: SigmoidParameter | Mapping[str, object] | None = ..., softmax_param: SoftmaxParameter | Mapping[str, object] | None = ..., spp_param: SPPParameter | Mapping[str, object] | None = ..., slice_param: SliceParameter | Mapping[str, object] | None = ..., swish_param: SwishParameter | Mapping[str, object] | None = ..., tanh_param: TanHParameter | Mapping[str, object] | None = ..., threshold_param: ThresholdParameter | Mapping[str, object] | None = ..., tile_param: TileParameter | Mapping[str, object] | None = ..., window_data_param: WindowDataParameter | Mapping[str, object] | None = ..., permute_param: PermuteParameter | Mapping[str, object] | None = ..., prior_box_param: PriorBoxParameter | Mapping[str, object] | None = ..., norm_param: NormalizeParameter | Mapping[str, object] | None = ..., detection_output_param: DetectionOutputParameter | Mapping[str, object] | None = ..., shuffle_channel_param: ShuffleChannelParameter | Mapping[str, object] | None = ..., relu6_param: ReLU6Parameter | Mapping[str, object] | None = ..., crop_center_param: CropCenterParameter | Mapping[str, object] | None = ..., bn_param: BNParameter | Mapping[str, object] | None = ..., upsample_param: UpsampleParameter | Mapping[str, object] | None = ..., interp_param: InterpParameter | Mapping[str, object] | None = ..., roi_pooling_param: ROIPoolingParameter | Mapping[str, object] | None = ..., psroi_pooling_param: PSROIPoolingParameter | Mapping[str, object] | None = ..., smooth_l1_loss_param: SmoothL1LossParameter | Mapping[str, object] | None = ..., lstm_param: LSTMParameter | Mapping[str, object] | None = ..., transpose_param: TransposeParameter | Mapping[str, object] | None = ..., reverse_param: ReverseParameter | Mapping[str, object] | None = ...) -> None: ...

class SolverParameter(Message):
    SnapshotFormat: Final[EnumTypeWrapper]
    HDF5: Final[int]
    BINARYPROTO: Final[int]
    SolverMode: Final[EnumTypeWrapper]
    CPU: Final[int]
    GPU: Final[int]
    SolverType: Final[EnumTypeWrapper]
    SGD: Final[int]
    NESTEROV: Final[int]
    ADAGRAD: Final[int]
    RMSPROP: Final[int]
    ADADELTA: Final[int]
    ADAM: Final[int]
    net: str
    net_param: Final[NetParameter]
    train_net: str
    test_net: Final[_Scalars[str]]
    train_net_param: Final[NetParameter]
    test_net_param: Final[_Messages[NetParameter]]
    train_state: Final[NetState]
    test_state: Final[_Messages[NetState]]
    test_iter: Final[_Scalars[int]]
    test_interval: int
    test_compute_loss: bool
    test_initialization: bool
    base_lr: float
    display: int
    average_loss: int
    max_iter: int
    iter_size: int
    lr_policy: str
    gamma: float
    power: float
    momentum: float
    weight_decay: float
    regularization_type: str
    stepsize: int
    stepvalue: Final[_Scalars[int]]
    clip_gradients: float
    snapshot: int
    snapshot_prefix: str
    snapshot_diff: bool
    snapshot_format: int
    solver_mode: int
    device_id: int
    random_seed: int
    type: str
    delta: float
    momentum2: float
    rms_decay: float
    debug_info: bool
    snapshot_after_train: bool
    solver_type: int
    layer_wise_reduce: bool
    weights: Final[_Scalars[str]]
    elastic_net_beta: float
    eval_type: str
    ap_version: str
    show_per_class_result: bool
    richness: int
    store_blobs_in_old_format: bool
    def __init__(self, *, net: str | None = ..., net_param: NetParameter | Mapping[str, object] | None = ..., train_net: str | None = ..., test_net: Iterable[str] | None = ..., train_net_param: NetParameter | Mapping[str, object] | None = ..., test_net_param: Iterable[NetParameter | Mapping[str, object]] | None = ..., train_state: NetState | Mapping[str, object] | None = ..., test_state: Iterable[NetState | Mapping[str, object]] | None = ..., test_iter: Iterable[int] | None = ..., test_interval: int | None = ..., test_compute_loss: bool | None = ..., test_initialization: bool | None = ..., base_lr: float | None = ..., display: int | None = ..., average_loss: int | None = ..., max_iter: int | None = ..., iter_size: int | None = ..., lr_policy: str | None = ..., gamma: float | None = ..., power: float | None = ..., momentum: float | None = ..., weight_decay: float | None = ..., regularization_type: str | None = ..., stepsize: int | None = ..., stepvalue: Iterable[int] | None = ..., clip_gradients: float | None = ..., snapshot: int | None = ..., snapshot_prefix: str | None = ..., snapshot_diff: bool | None = ..., snapshot_format: int | str | None = ..., solver_mode: int | str | None = ..., device_id: int | None = ..., random_seed: int | None = ..., type: str | None = ..., delta: float | None = ..., momentum2: float | None = ..., rms_decay: float | None = ..., debug_info: bool | None = ..., snapshot_after_train: bool | None = ..., solver_type: int | str | None = ..., layer_wise_reduce: bool | None = ..., weights: Iterable[str] | None = ..., elastic_net_beta: float | None = ..., eval_type: str | None = ..., ap_version: str | None = ..., show_per_class_result: bool | None = ..., richness: int | None = ..., store_blobs_in_old_format: bool | None = ...) -> None: ...

class SolverState(Message):
    iter: int
    learned_net: str
    history: Final[_Messages[BlobProto]]
    current_step: int
    format_version: int
    extra: Final[_Messages[NamedArray]]
    def __init__(self, *, iter: int | None = ..., learned_net: str | None = ..., history: Iterable[BlobProto | Mapping[str, object]] | None = ..., current_step: int | None = ..., format_version: int | None = ..., extra: Iterable[NamedArray | Mapping[str, object]] | None = ...) -> None: ...

class TransformationParameter(Message):
    scale: float
    mirror: bool
    crop_size: int
    mean_file: str
    mean_value: Final[_Scalars[float]]
    force_color: bool
    force_gray: bool
    def __init__(self, *, scale: float | None = ..., mirror: bool | None = ..., crop_size: int | None = ..., mean_file: str | None = ..., mean_value: Iterable[float] | None = ..., force_color: bool | None = ..., force_gray: bool | None = ...) -> None: ...

class InputParameter(Message):
    shape: Final[_Messages[BlobShape]]
    def __init__(self, *, shape: Iterable[BlobShape | Mapping[str, object]] | None = ...) -> None: ...

class DataParameter(Message):
    DB: Final[EnumTypeWrapper]
    LEVELDB: Final[int]
    LMDB: Final[int]
    source: str
    batch_size: int
    rand_skip: int
    backend: int
    scale: float
    mean_file: str
    crop_size: int
    mirror: bool
    force_encoded_color: bool
    prefetch: int
    def __init__(self, *, source: str | None = ..., batch_size: int | None = ..., rand_skip: int | None = ..., backend: int | str | None = ..., scale: float | None = ..., mean_file: str | None = ..., crop_size: int | None = ..., mirror: bool | None = ..., force_encoded_color: bool | None = ..., prefetch: int | None = ...) -> None: ...

class ImageDataParameter(Message):
    source: str
    batch_size: int
    rand_skip: int
    shuffle: bool
    new_height: int
    new_width: int
    is_color: bool
    scale: float
    mean_file: str
    crop_size: int
    mirror: bool
    root_folder: str
    antialias: bool
    def __init__(self, *, source: str | None = ..., batch_size: int | None = ..., rand_skip: int | None = ..., shuffle: bool | None = ..., new_height: int | None = ..., new_width: int | None = ..., is_color: bool | None = ..., scale: float | None = ..., mean_file: str | None = ..., crop_size: int | None = ..., mirror: bool | None = ..., root_folder: str | None = ..., antialias: bool | None = ...) -> None: ...

class HDF5DataParameter(Message):
    source: str
    batch_size: int
    shuffle: bool
    def __init__(self, *, source: str | None = ..., batch_size: int | None = ..., shuffle: bool | None = ...) -> None: ...

class HDF5OutputParameter(Message):
    file_name: str
    def __init__(self, *, file_name: str | None = ...) -> None: ...

class WindowDataParameter(Message):
    source: str
    scale: float
    mean_file: str
    batch_size: int
    crop_size: int
    mirror: bool
    fg_threshold: float
    bg_threshold: float
    fg_fraction: float
    context_pad: int
    crop_mode: str
    cache_images: bool
    root_folder: str
    def __init__(self, *, source: str | None = ..., scale: float | None = ..., mean_file: str | None = ..., batch_size: int | None = ..., crop_size: int | None = ..., mirror: bool | None = ..., fg_threshold: float | None = ..., bg_threshold: float | None = ..., fg_fraction: float | None = ..., context_pad: int | None = ..., crop_mode: str | None = ..., cache_images: bool | None = ..., root_folder: str | None = ...) -> None: ...

class MemoryDataParameter(Message):
    batch_size: int
    channels: int
    height: int
    width: int
    def __init__(self, *, batch_size: int | None = ..., channels: int | None = ..., height: int | None = ..., width: int | None = ...) -> None: ...

class DummyDataParameter(Message):
    data_filler: Final[_Messages[FillerParameter]]
    shape: Final[_Messages[BlobShape]]
    num: Final[_Scalars[int]]
    channels: Final[_Scalars[int]]
    height: Final[_Scalars[int]]
    width: Final[_Scalars[int]]
    def __init__(self, *, data_filler: Iterable[FillerParameter | Mapping[str, object]] | None = ..., shape: Iterable[BlobShape | Mapping[str, object]] | None = ..., num: Iterable[int] | None = ..., channels: Iterable[int] | None = ..., height: Iterable[int] | None = ..., width: Iterable[int] | None = ...) -> None: ...

class ConvolutionParameter(Message):
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    num_output: int
    bias_term: bool
    pad: Final[_Scalars[int]]
    kernel_size: Final[_Scalars[int]]
    stride: Final[_Scalars[int]]
    dilation: Final[_Scalars[int]]
    pad_h: int
    pad_w: int
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    group: int
    weight_filler: Final[FillerParameter]
    bias_filler: Final[FillerParameter]
    engine: int
    axis: int
    force_nd_im2col: bool
    def __init__(self, *, num_output: int | None = ..., bias_term: bool | None = ..., pad: Iterable[int] | None = ..., kernel_size: Iterable[int] | None = ..., stride: Iterable[int] | None = ..., dilation: Iterable[int] | None = ..., pad_h: int | None = ..., pad_w: int | None = ..., kernel_h: int | None = ..., kernel_w: int | None = ..., stride_h: int | None = ..., stride_w: int | None = ..., group: int | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., engine: int | str | None = ..., axis: int | None = ..., force_nd_im2col: bool | None = ...) -> None: ...

class PoolingParameter(Message):
    PoolMethod: Final[EnumTypeWrapper]
    MAX: Final[int]
    AVE: Final[int]
    STOCHASTIC: Final[int]
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    RoundMode: Final[EnumTypeWrapper]
    CEIL: Final[int]
    FLOOR: Final[int]
    pool: int
    pad: int
    pad_h: int
    pad_w: int
    kernel_size: int
    kernel_h: int
    kernel_w: int
    stride: int
    stride_h: int
    stride_w: int
    engine: int
    global_pooling: bool
    round_mode: int
    ceil_mode: bool
    def __init__(self, *, pool: int | str | None = ..., pad: int | None = ..., pad_h: int | None = ..., pad_w: int | None = ..., kernel_size: int | None = ..., kernel_h: int | None = ..., kernel_w: int | None = ..., stride: int | None = ..., stride_h: int | None = ..., stride_w: int | None = ..., engine: int | str | None = ..., global_pooling: bool | None = ..., round_mode: int | str | None = ..., ceil_mode: bool | None = ...) -> None: ...

class SPPParameter(Message):
    PoolMethod: Final[EnumTypeWrapper]
    MAX: Final[int]
    AVE: Final[int]
    STOCHASTIC: Final[int]
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    pyramid_height: int
    pool: int
    engine: int
    def __init__(self, *, pyramid_height: int | None = ..., pool: int | str | None = ..., engine: int | str | None = ...) -> None: ...

class LRNParameter(Message):
    NormRegion: Final[EnumTypeWrapper]
    ACROSS_CHANNELS: Final[int]
    WITHIN_CHANNEL: Final[int]
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    local_size: int
    alpha: float
    beta: float
    norm_region: int
    k: float
    engine: int
    def __init__(self, *, local_size: int | None = ..., alpha: float | None = ..., beta: float | None = ..., norm_region: int | str | None = ..., k: float | None = ..., engine: int | str | None = ...) -> None: ...

class BatchNormParameter(Message):
    use_global_stats: bool
    moving_average_fraction: float
    eps: float
    scale_bias: bool
    def __init__(self, *, use_global_stats: bool | None = ..., moving_average_fraction: float | None = ..., eps: float | None = ..., scale_bias: bool | None = ...) -> None: ...

class MVNParameter(Message):
    normalize_variance: bool
    across_channels: bool
    eps: float
    def __init__(self, *, normalize_variance: bool | None = ..., across_channels: bool | None = ..., eps: float | None = ...) -> None: ...

class CropParameter(Message):
    axis: int
    offset: Final[_Scalars[int]]
    def __init__(self, *, axis: int | None = ..., offset: Iterable[int] | None = ...) -> None: ...

class InnerProductParameter(Message):
    num_output: int
    bias_term: bool
    weight_filler: Final[FillerParameter]
    bias_filler: Final[FillerParameter]
    axis: int
    transpose: bool
    def __init__(self, *, num_output: int | None = ..., bias_term: bool | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., axis: int | None = ..., transpose: bool | None = ...) -> None: ...

class EmbedParameter(Message):
    num_output: int
    input_dim: int
    bias_term: bool
    weight_filler: Final[FillerParameter]
    bias_filler: Final[FillerParameter]
    def __init__(self, *, num_output: int | None = ..., input_dim: int | None = ..., bias_term: bool | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ...) -> None: ...

class ScaleParameter(Message):
    axis: int
    num_axes: int
    filler: Final[FillerParameter]
    bias_term: bool
    bias_filler: Final[FillerParameter]
    def __init__(self, *, axis: int | None = ..., num_axes: int | None = ..., filler: FillerParameter | Mapping[str, object] | None = ..., bias_term: bool | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ...) -> None: ...

class BiasParameter(Message):
    axis: int
    num_axes: int
    filler: Final[FillerParameter]
    def __init__(self, *, axis: int | None = ..., num_axes: int | None = ..., filler: FillerParameter | Mapping[str, object] | None = ...) -> None: ...

class EltwiseParameter(Message):
    EltwiseOp: Final[EnumTypeWrapper]
    PROD: Final[int]
    SUM: Final[int]
    MAX: Final[int]
    operation: int
    coeff: Final[_Scalars[float]]
    stable_prod_grad: bool
    def __init__(self, *, operation: int | str | None = ..., coeff: Iterable[float] | None = ..., stable_prod_grad: bool | None = ...) -> None: ...

class DropoutParameter(Message):
    dropout_ratio: float
    scale_train: bool
    sample_weights_test: bool
    def __init__(self, *, dropout_ratio: float | None = ..., scale_train: bool | None = ..., sample_weights_test: bool | None = ...) -> None: ...

class SoftmaxParameter(Message):
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    engine: int
    axis: int
    def __init__(self, *, engine: int | str | None = ..., axis: int | None = ...) -> None: ...

class ParameterParameter(Message):
    shape: Final[BlobShape]
    def __init__(self, *, shape: BlobShape | Mapping[str, object] | None = ...) -> None: ...

class RecurrentParameter(Message):
    num_output: int
    weight_filler: Final[FillerParameter]
    bias_filler: Final[FillerParameter]
    debug_info: bool
    expose_hidden: bool
    def __init__(self, *, num_output: int | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., debug_info: bool | None = ..., expose_hidden: bool | None = ...) -> None: ...

class PythonParameter(Message):
    module: str
    layer: str
    param_str: str
    share_in_parallel: bool
    def __init__(self, *, module: str | None = ..., layer: str | None = ..., param_str: str | None = ..., share_in_parallel: bool | None = ...) -> None: ...

class ReLUParameter(Message):
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    negative_slope: float
    engine: int
    def __init__(self, *, negative_slope: float | None = ..., engine: int | str | None = ...) -> None: ...

class PReLUParameter(Message):
    filler: Final[FillerParameter]
    channel_shared: bool
    def __init__(self, *, filler: FillerParameter | Mapping[str, object] | None = ..., channel_shared: bool | None = ...) -> None: ...

class ELUParameter(Message):
    alpha: float
    def __init__(self, *, alpha: float | None = ...) -> None: ...

class SigmoidParameter(Message):
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    engine: int
    def __init__(self, *, engine: int | str | None = ...) -> None: ...

class TanHParameter(Message):
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    engine: int
    def __init__(self, *, engine: int | str | None = ...) -> None: ...

class SwishParameter(Message):
    beta: float
    def __init__(self, *, beta: float | None = ...) -> None: ...

class ClipParameter(Message):
    min: float
    max: float
    def __init__(self, *, min: float | None = ..., max: float | None = ...) -> None: ...

class ThresholdParameter(Message):
    threshold: float
    def __init__(self, *, threshold: float | None = ...) -> None: ...

class PowerParameter(Message):
    power: float
    scale: float
    shift: float
    def __init__(self, *, power: float | None = ..., scale: float | None = ..., shift: float | None = ...) -> None: ...

class ExpParameter(Message):
    base: float
    scale: float
    shift: float
    def __init__(self, *, base: float | None = ..., scale: float | None = ..., shift: float | None = ...) -> None: ...

class LogParameter(Message):
    base: float
    scale: float
    shift: float
    def __init__(self, *, base: float | None = ..., scale: float | None = ..., shift: float | None = ...) -> None: ...

class ReshapeParameter(Message):
    shape: Final[BlobShape]
    axis: int
    num_axes: int
    def __init__(self, *, shape: BlobShape | Mapping[str, object] | None = ..., axis: int | None = ..., num_axes: int | None = ...) -> None: ...

class FlattenParameter(Message):
    axis: int
    end_axis: int
    def __init__(self, *, axis: int | None = ..., end_axis: int | None = ...) -> None: ...

class ConcatParameter(Message):
    axis: int
    concat_dim: int
    def __init__(self, *, axis: int | None = ..., concat_dim: int | None = ...) -> None: ...

class SliceParameter(Message):
    axis: int
    slice_point: Final[_Scalars[int]]
    slice_dim: int
    def __init__(self, *, axis: int | None = ..., slice_point: Iterable[int] | None = ..., slice_dim: int | None = ...) -> None: ...

class TileParameter(Message):
    axis: int
    tiles: int
    def __init__(self, *, axis: int | None = ..., tiles: int | None = ...) -> None: ...

class ReductionParameter(Message):
    ReductionOp: Final[EnumTypeWrapper]
    SUM: Final[int]
    ASUM: Final[int]
    SUMSQ: Final[int]
    MEAN: Final[int]
    operation: int
    axis: int
    coeff: float
    def __init__(self, *, operation: int | str | None = ..., axis: int | None = ..., coeff: float | None = ...) -> None: ...

class ArgMaxParameter(Message):
    out_max_val: bool
    top_k: int
    axis: int
    def __init__(self, *, out_max_val: bool | None = ..., top_k: int | None = ..., axis: int | None = ...) -> None: ...

class LossParameter(Message):
    NormalizationMode: Final[EnumTypeWrapper]
    FULL: Final[int]
    VALID: Final[int]
    BATCH_SIZE: Final[int]
    NONE: Final[int]
    ignore_label: int
    normalization: int
    normalize: bool
    signed_labels: bool
    def __init__(self, *, ignore_label: int | None = ..., normalization: int | str | None = ..., normalize: bool | None = ..., signed_labels: bool | None = ...) -> None: ...

class HingeLossParameter(Message):
    Norm: Final[EnumTypeWrapper]
    L1: Final[int]
    L2: Final[int]
    norm: int
    def __init__(self, *, norm: int | str | None = ...) -> None: ...

class ContrastiveLossParameter(Message):
    margin: float
    legacy_version: bool
    def __init__(self, *, margin: float | None = ..., legacy_version: bool | None = ...) -> None: ...

class InfogainLossParameter(Message):
    source: str
    axis: int
    def __init__(self, *, source: str | None = ..., axis: int | None = ...) -> None: ...

class AccuracyParameter(Message):
    top_k: int
    axis: int
    ignore_label: int
    def __init__(self, *, top_k: int | None = ..., axis: int | None = ..., ignore_label: int | None = ...) -> None: ...

class PermuteParameter(Message):
    order: Final[_Scalars[int]]
    def __init__(self, *, order: Iterable[int] | None = ...) -> None: ...

class NormalizeParameter(Message):
    across_spatial: bool
    scale_filler: Final[FillerParameter]
    channel_shared: bool
    eps: float
    def __init__(self, *, across_spatial: bool | None = ..., scale_filler: FillerParameter | Mapping[str, object] | None = ..., channel_shared: bool | None = ..., eps: float | None = ...) -> None: ...

class PriorBoxParameter(Message):
    CodeType: Final[EnumTypeWrapper]
    CORNER: Final[int]
    CENTER_SIZE: Final[int]
    CORNER_SIZE: Final[int]
    min_size: Final[_Scalars[float]]
    max_size: Final[_Scalars[float]]
    aspect_ratio: Final[_Scalars[float]]
    flip: bool
    clip: bool
    variance: Final[_Scalars[float]]
    img_size: int
    img_h: int
    img_w: int
    step: float
    step_h: float
    step_w: float
    offset: float
    offset_h: Final[_Scalars[float]]
    offset_w: Final[_Scalars[float]]
    width: Final[_Scalars[float]]
    height: Final[_Scalars[float]]
    def __init__(self, *, min_size: Iterable[float] | None = ..., max_size: Iterable[float] | None = ..., aspect_ratio: Iterable[float] | None = ..., flip: bool | None = ..., clip: bool | None = ..., variance: Iterable[float] | None = ..., img_size: int | None = ..., img_h: int | None = ..., img_w: int | None = ..., step: float | None = ..., step_h: float | None = ..., step_w: float | None = ..., offset: float | None = ..., offset_h: Iterable[float] | None = ..., offset_w: Iterable[float] | None = ..., width: Iterable[float] | None = ..., height: Iterable[float] | None = ...) -> None: ...

class DetectionOutputParameter(Message):
    num_classes: int
    share_location: bool
    background_label_id: int
    nms_param: Final[NonMaximumSuppressionParameter]
    save_output_param: Final[SaveOutputParameter]
    code_type: int
    variance_encoded_in_target: bool
    keep_top_k: int
    confidence_threshold: float
    visualize: bool
    visualize_threshold: float
    save_file: str
    normalized_bbox: bool
    clip: bool
    def __init__(self, *, num_classes: int | None = ..., share_location: bool | None = ..., background_label_id: int | None = ..., nms_param: NonMaximumSuppressionParameter | Mapping[str, object] | None = ..., save_output_param: SaveOutputParameter | Mapping[str, object] | None = ..., code_type: int | str | None = ..., variance_encoded_in_target: bool | None = ..., keep_top_k: int | None = ..., confidence_threshold: float | None = ..., visualize: bool | None = ..., visualize_threshold: float | None = ..., save_file: str | None = ..., normalized_bbox: bool | None = ..., clip: bool | None = ...) -> None: ...

class NonMaximumSuppressionParameter(Message):
    nms_threshold: float
    top_k: int
    eta: float
    def __init__(self, *, nms_threshold: float | None = ..., top_k: int | None = ..., eta: float | None = ...) -> None: ...

class SaveOutputParameter(Message):
    output_directory: str
    output_name_prefix: str
    output_format: str
    label_map_file: str
    name_size_file: str
    num_test_image: int
    resize_param: Final[ResizeParameter]
    def __init__(self, *, output_directory: str | None = ..., output_name_prefix: str | None = ..., output_format: str | None = ..., label_map_file: str | None = ..., name_size_file: str | None = ..., num_test_image: int | None = ..., resize_param: ResizeParameter | Mapping[str, object] | None = ...) -> None: ...

class ResizeParameter(Message):
    Resize_mode: Final[EnumTypeWrapper]
    WARP: Final[int]
    FIT_SMALL_SIZE: Final[int]
    FIT_LARGE_SIZE_AND_PAD: Final[int]
    Pad_mode: Final[EnumTypeWrapper]
    CONSTANT: Final[int]
    MIRRORED: Final[int]
    REPEAT_NEAREST: Final[int]
    Interp_mode: Final[EnumTypeWrapper]
    LINEAR: Final[int]
    AREA: Final[int]
    NEAREST: Final[int]
    CUBIC: Final[int]
    LANCZOS4: Final[int]
    prob: float
    resize_mode: int
    height: int
    width: int
    height_scale: int
    width_scale: int
    pad_mode: int
    pad_value: Final[_Scalars[float]]
    interp_mode: Final[_Scalars[int]]
    def __init__(self, *, prob: float | None = ..., resize_mode: int | str | None = ..., height: int | None = ..., width: int | None = ..., height_scale: int | None = ..., width_scale: int | None = ..., pad_mode: int | str | None = ..., pad_value: Iterable[float] | None = ..., interp_mode: Iterable[int | str] | None = ...) -> None: ...

class ShuffleChannelParameter(Message):
    group: int
    def __init__(self, *, group: int | None = ...) -> None: ...

class ReLU6Parameter(Message):
    negative_slope: float
    def __init__(self, *, negative_slope: float | None = ...) -> None: ...

class CropCenterParameter(Message):
    crop_size: Final[_Scalars[int]]
    def __init__(self, *, crop_size: Iterable[int] | None = ...) -> None: ...

class MemoryOptimizationParameter(Message):
    optimize_train: bool
    optimize_test: bool
    exclude_blob: Final[_Scalars[str]]
    def __init__(self, *, optimize_train: bool | None = ..., optimize_test: bool | None = ..., exclude_blob: Iterable[str] | None = ...) -> None: ...

class BNParameter(Message):
    BNMode: Final[EnumTypeWrapper]
    LEARN: Final[int]
    INFERENCE: Final[int]
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    bn_mode: int
    scale_filler: Final[FillerParameter]
    shift_filler: Final[FillerParameter]
    slope_filler: Final[FillerParameter]
    bias_filler: Final[FillerParameter]
    momentum: float
    eps: float
    frozen: bool
    engine: int
    def __init__(self, *, bn_mode: int | str | None = ..., scale_filler: FillerParameter | Mapping[str, object] | None = ..., shift_filler: FillerParameter | Mapping[str, object] | None = ..., slope_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., momentum: float | None = ..., eps: float | None = ..., frozen: bool | None = ..., engine: int | str | None = ...) -> None: ...

class UpsampleParameter(Message):
    scale: int
    scale_h: int
    scale_w: int
    pad_out_h: bool
    pad_out_w: bool
    upsample_h: int
    upsample_w: int
    def __init__(self, *, scale: int | None = ..., scale_h: int | None = ..., scale_w: int | None = ..., pad_out_h: bool | None = ..., pad_out_w: bool | None = ..., upsample_h: int | None = ..., upsample_w: int | None = ...) -> None: ...

class InterpParameter(Message):
    height: int
    width: int
    zoom_factor: int
    shrink_factor: int
    pad_beg: int
    pad_end: int
    use_blob_size: bool
    def __init__(self, *, height: int | None = ..., width: int | None = ..., zoom_factor: int | None = ..., shrink_factor: int | None = ..., pad_beg: int | None = ..., pad_end: int | None = ..., use_blob_size: bool | None = ...) -> None: ...

class ROIPoolingParameter(Message):
    pooled_h: int
    pooled_w: int
    spatial_scale: float
    def __init__(self, *, pooled_h: int | None = ..., pooled_w: int | None = ..., spatial_scale: float | None = ...) -> None: ...

class PSROIPoolingParameter(Message):
    spatial_scale: float
    output_dim: int
    group_size: int
    def __init__(self, *, spatial_scale: float | None = ..., output_dim: int | None = ..., group_size: int | None = ...) -> None: ...

class SmoothL1LossParameter(Message):
    sigma: float
    def __init__(self, *, sigma: float | None = ...) -> None: ...

class LSTMParameter(Message):
    num_output: int
    clipping_threshold: float
    weight_filler: Final[FillerParameter]
    bias_filler: Final[FillerParameter]
    batch_size: int
    def __init__(self, *, num_output: int | None = ..., clipping_threshold: float | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., batch_size: int | None = ...) -> None: ...

class TransposeParameter(Message):
    dim: Final[_Scalars[int]]
    def __init__(self, *, dim: Iterable[int] | None = ...) -> None: ...

class ReverseParameter(Message):
    axis: int
    def __init__(self, *, axis: int | None = ...) -> None: ...

class V1LayerParameter(Message):
    LayerType: Final[EnumTypeWrapper]
    NONE: Final[int]
    ABSVAL: Final[int]
    ACCURACY: Final[int]
    ARGMAX: Final[int]
    BNLL: Final[int]
    CONCAT: Final[int]
    CONTRASTIVE_LOSS: Final[int]
    CONVOLUTION: Final[int]
    DATA: Final[int]
    DECONVOLUTION: Final[int]
    DROPOUT: Final[int]
    DUMMY_DATA: Final[int]
    EUCLIDEAN_LOSS: Final[int]
    ELTWISE: Final[int]
    EXP: Final[int]
    FLATTEN: Final[int]
    HDF5_DATA: Final[int]
    HDF5_OUTPUT: Final[int]
    HINGE_LOSS: Final[int]
    IM2COL: Final[int]
    IMAGE_DATA: Final[int]
    INFOGAIN_LOSS: Final[int]
    INNER_PRODUCT: Final[int]
    LRN: Final[int]
    MEMORY_DATA: Final[int]
    MULTINOMIAL_LOGISTIC_LOSS: Final[int]
    MVN: Final[int]
    POOLING: Final[int]
    POWER: Final[int]
    RELU: Final[int]
    SIGMOID: Final[int]
    SIGMOID_CROSS_ENTROPY_LOSS: Final[int]
    SILENCE: Final[int]
    SOFTMAX: Final[int]
    SOFTMAX_LOSS: Final[int]
    SPLIT: Final[int]
    SLICE: Final[int]
    TANH: Final[int]
    WINDOW_DATA: Final[int]
    THRESHOLD: Final[int]
    DimCheckMode: Final[EnumTypeWrapper]
    STRICT: Final[int]
    PERMISSIVE: Final[int]
    bottom: Final[_Scalars[str]]
    top: Final[_Scalars[str]]
    name: str
    include: Final[_Messages[NetStateRule]]
    exclude: Final[_Messages[NetStateRule]]
    type: int
    blobs: Final[_Messages[BlobProto]]
    param: Final[_Scalars[str]]
    blob_share_mode: Final[_Scalars[int]]
    blobs_lr: Final[_Scalars[float]]
    weight_decay: Final[_Scalars[float]]
    loss_weight: Final[_Scalars[float]]
    accuracy_param: Final[AccuracyParameter]
    argmax_param: Final[ArgMaxParameter]
    concat_param: Final[ConcatParameter]
    contrastive_loss_param: Final[ContrastiveLossParameter]
    convolution_param: Final[ConvolutionParameter]
    data_param: Final[DataParameter]
    dropout_param: Final[DropoutParameter]
    dummy_data_param: Final[DummyDataParameter]
    eltwise_param: Final[EltwiseParameter]
    exp_param: Final[ExpParameter]
    hdf5_data_param: Final[HDF5DataParameter]
    hdf5_output_param: Final[HDF5OutputParameter]
    hinge_loss_param: Final[HingeLossParameter]
    image_data_param: Final[ImageDataParameter]
    infogain_loss_param: Final[InfogainLossParameter]
    inner_product_param: Final[InnerProductParameter]
    lrn_param: Final[LRNParameter]
    memory_data_param: Final[MemoryDataParameter]
    mvn_param: Final[MVNParameter]
    pooling_param: Final[PoolingParameter]
    power_param: Final[PowerParameter]
    relu_param: Final[ReLUParameter]
    sigmoid_param: Final[SigmoidParameter]
    softmax_param: Final[SoftmaxParameter]
    slice_param: Final[SliceParameter]
    tanh_param: Final[TanHParameter]
    threshold_param: Final[ThresholdParameter]
    window_data_param: Final[WindowDataParameter]
    transform_param: Final[TransformationParameter]
    loss_param: Final[LossParameter]
    layer: Final[V0LayerParameter]
    def __init__(self, *, bottom: Iterable[str] | None = ..., top: Iterable[str] | None = ..., name: str | None = ..., include: Iterable[NetStateRule | Mapping[str, object]] | None = ..., exclude: Iterable[NetStateRule | Mapping[str, object]] | None = ..., type: int | str | None = ..., blobs: Iterable[BlobProto | Mapping[str, object]] | None = ..., param: Iterable[str] | None = ..., blob_share_mode: Iterable[int | str] | None = ..., blobs_lr: Iterable[float] | None = ..., weight_decay: Iterable[float] | None = ..., loss_weight: Iterable[float] | None = ..., accuracy_param: AccuracyParameter | Mapping[str, object] | None = ..., argmax_param: ArgMaxParameter | Mapping[str, object] | None = ..., concat_param: ConcatParameter | Mapping[str, object] | None = ..., contrastive_loss_param: ContrastiveLossParameter | Mapping[str, object] | None = ..., convolution_param: ConvolutionParameter | Mapping[str, object] | None = ..., data_param: DataParameter | Mapping[str, object] | None = ..., dropout_param: DropoutParameter | Mapping[str, object] | None = ..., dummy_data_param: DummyDataParameter | Mapping[str, object] | None = ..., eltwise_param: EltwiseParameter | Mapping[str, object] | None = ..., exp_param: ExpParameter | Mapping[str, object] | None = ..., hdf5_data_param: HDF5DataParameter | Mapping[str, object] | None = ..., hdf5_output_param: HDF5OutputParameter | Mapping[str, object] | None = ..., hinge_loss_param: HingeLossParameter | Mapping[str, object] | None = ..., image_data_param: ImageDataParameter | Mapping[str, object] | None = ..., infogain_loss_param: InfogainLossParameter | Mapping[str, object] | None = ..., inner_product_param: InnerProductParameter | Mapping[str, object] | None = ..., lrn_param: LRNParameter | Mapping[str, object] | None = ..., memory_data_param: MemoryDataParameter | Mapping[str, object] | None = ..., mvn_param: MVNParameter | Mapping[str, object] | None = ..., pooling_param: PoolingParameter | Mapping[str, object] | None = ..., power_param: PowerParameter | Mapping[str, object] | None = ..., relu_param: ReLUParameter | Mapping[str, object] | None = ..., sigmoid_param: SigmoidParameter | Mapping[str, object] | None = ..., softmax_param: SoftmaxParameter | Mapping[str, object] | None = ..., slice_param: SliceParameter | Mapping[str, object] | None = ..., tanh_param: TanHParameter | Mapping[str, object] | None = ..., threshold_param: ThresholdParameter | Mapping[str, object] | None = ..., window_data_param: WindowDataParameter | Mapping[str, object] | None = ..., transform_param: TransformationParameter | Mapping[str, object] | None = ..., loss_param: LossParameter | Mapping[str, object] | None = ..., layer: V0LayerParameter | Mapping[str, object] | None = ...) -> None: ...

class V0LayerParameter(Message):
    PoolMethod: Final[EnumTypeWrapper]
    MAX: Final[int]
    AVE: Final[int]
    STOCHASTIC: Final[int]
    name: str
    type: str
    num_output: int
    biasterm: bool
    weight_filler: Final[FillerParameter]
    bias_filler: Final[FillerParameter]
    pad: int
    kernelsize: int
    group: int
    stride: int
    pool: int
    dropout_ratio: float
    local_size: int
    alpha: float
    beta: float
    k: float
    source: str
    scale: float
    meanfile: str
    batchsize: int
    cropsize: int
    mirror: bool
    blobs: Final[_Messages[BlobProto]]
    blobs_lr: Final[_Scalars[float]]
    weight_decay: Final[_Scalars[float]]
    rand_skip: int
    det_fg_threshold: float
    det_bg_threshold: float
    det_fg_fraction: float
    det_context_pad: int
    det_crop_mode: str
    new_num: int
    new_channels: int
    new_height: int
    new_width: int
    shuffle_images: bool
    concat_dim: int
    hdf5_output_param: Final[HDF5OutputParameter]
    def __init__(self, *, name: str | None = ..., type: str | None = ..., num_output: int | None = ..., biasterm: bool | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., pad: int | None = ..., kernelsize: int | None = ..., group: int | None = ..., stride: int | None = ..., pool: int | str | None = ..., dropout_ratio: float | None = ..., local_size: int | None = ..., alpha: float | None = ..., beta: float | None = ..., k: float | None = ..., source: str | None = ..., scale: float | None = ..., meanfile: str | None = ..., batchsize: int | None = ..., cropsize: int | None = ..., mirror: bool | None = ..., blobs: Iterable[BlobProto | Mapping[str, object]] | None = ..., blobs_lr: Iterable[float] | None = ..., weight_decay: Iterable[float] | None = ..., rand_skip: int | None = ..., det_fg_threshold: float | None = ..., det_bg_threshold: float | None = ..., det_fg_fraction: float | None = ..., det_context_pad: int | None = ..., det_crop_mode: str | None = ..., new_num: int | None = ..., new_channels: int | None = ..., new_height: int | None = ..., new_width: int | None = ..., shuffle_images: bool | None = ..., concat_dim: int | None = ..., hdf5_output_param: HDF5OutputParameter | Mapping[str, object] | None = ...) -> None: ...
