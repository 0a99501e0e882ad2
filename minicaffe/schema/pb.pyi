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
    dialect: str
    engine: str
    richness: int
    quantize: bool
    default_forward_type: int
    default_backward_type: int
    default_forward_math: int
    default_backward_math: int
    global_grad_scale: float
    global_grad_scale_adaptive: bool
    default_conv_algos_override: str
    default_cudnn_math_override: int
    reduce_buckets: int
    def __init__(self, *, name: str | None = ..., input: Iterable[str] | None = ..., input_shape: Iterable[BlobShape | Mapping[str, object]] | None = ..., input_dim: Iterable[int] | None = ..., force_backward: bool | None = ..., state: NetState | Mapping[str, object] | None = ..., debug_info: bool | None = ..., layer: Iterable[LayerParameter | Mapping[str, object]] | None = ..., layers: Iterable[V1LayerParameter | Mapping[str, object]] | None = ..., mem_param: MemoryOptimizationParameter | Mapping[str, object] | None = ..., class_name: Iterable[str] | None = ..., columns: str | None = ..., dialect: str | None = ..., engine: str | None = ..., richness: int | None = ..., quantize: bool | None = ..., default_forward_type: int | str | None = ..., default_backward_type: int | str | None = ..., default_forward_math: int | str | None = ..., default_backward_math: int | str | None = ..., global_grad_scale: float | None = ..., global_grad_scale_adaptive: bool | None = ..., default_conv_algos_override: str | None = ..., default_cudnn_math_override: int | None = ..., reduce_buckets: int | None = ...) -> None: ...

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
    alpha: float
    def __init__(self, *, type: str | None = ..., value: float | None = ..., min: float | None = ..., max: float | None = ..., mean: float | None = ..., std: float | None = ..., sparse: int | None = ..., variance_norm: int | str | None = ..., alpha: float | None = ...) -> None: ...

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
    annotated_data_param: Final[AnnotatedDataParameter]
    multibox_loss_param: Final[MultiBoxLossParameter]
    detection_evaluate_param: Final[DetectionEvaluateParameter]
    yolov3_param: Final[Yolov3Parameter]
    region_loss_param: Final[RegionLossParameter]
    yolov3_detection_output_param: Final[Yolov3DetectionOutputParameter]
    yolo_detection_output_param: Final[YoloDetectionOutputParameter]
    reorg_param: Final[ReorgParameter]
    proposal_param: Final[ProposalParameter]
    dense_image_data_param: Final[DenseImageDataParameter]
    seg_accuracy_param: Final[SegAccuracyParameter]
    unpooling_param: Final[UnpoolingParameter]
    multi_stage_meanfield_param: Final[MultiStageMeanfieldParameter]
    normalize_param: Final[FaceNormalizeParameter]
    flip_param: Final[FlipParameter]
    insanity_param: Final[InsanityParameter]
    center_loss_param: Final[CenterLossParameter]
    margin_inner_product_param: Final[MarginInnerProductParameter]
    largemargin_inner_product_param: Final[MarginInnerProductParameter]
    label_specific_add_param: Final[LabelSpecificAddParameter]
    cosin_add_m_param: Final[CosinAddmParameter]
    l1_loss_param: Final[L1LossParameter]
    ctc_loss_param: Final[CTCLossParameter]
    ctc_decoder_param: Final[CTCDecoderParameter]
    continuation_indicator_param: Final[ContinuationIndicatorParameter]
    labelsequence_accuracy_param: Final[LabelsequenceAccuracyParameter]
    correlation_param: Final[CorrelationParameter]
    flow_warp_param: Final[FlowWarpParameter]
    convolution3d_param: Final[Convolution3DParameter]
    pooling3d_param: Final[Pooling3DParameter]
    dialect: str
    own_block: Final[_Messages[OwnBlock]]
    engine: str
    forward_type: int
    backward_type: int
    forward_math: int
    backward_math: int
    cudnn_math_override: int
    quantization_param: Final[QuantizationParameter]
    def __init__(self, *, name: str | None = ..., type: str | None = ..., bottom: Iterable[str] | None = ..., top: Iterable[str] | None = ..., phase: int | str | None = ..., loss_weight: Iterable[float] | None = ..., param: Iterable[ParamSpec | Mapping[str, object]] | None = ..., blobs: Iterable[BlobProto | Mapping[str, object]] | None = ..., propagate_down: Iterable[bool] | None = ..., include: Iterable[NetStateRule | Mapping[str, object]] | None = ..., exclude: Iterable[NetStateRule | Mapping[str, object]] | None = ..., transform_param: TransformationParameter | Mapping[str, object] | None = ..., loss_param: LossParameter | Mapping[str, object] | None = ..., accuracy_param: AccuracyParameter | Mapping[str, object] | None = ..., argmax_param: ArgMaxParameter | Mapping[str, object] | None = ..., batch_norm_param: BatchNormParameter | Mapping[str, object] | None = ..., bias_param: BiasParameter | Mapping[str, object] | None = ..., clip_param: ClipParameter | Mapping[str, object] | None = ..., concat_param: ConcatParameter | Mapping[str, object] | None = ..., contrastive_loss_param: ContrastiveLossParameter | Mapping[str, object] | None = ..., convolution_param: ConvolutionParameter | Mapping[str, object] | None = ..., crop_param: CropParameter | Mapping[str, object] | None = ..., data_param: DataParameter | Mapping[str, object] | None = ..., dropout_param: DropoutParameter | Mapping[str, object] | None = ..., dummy_data_param: DummyDataParameter | Mapping[str, object] | None = ..., eltwise_param: EltwiseParameter | Mapping[str, object] | None = ..., elu_param: ELUParameter | Mapping[str, object] | None = ..., embed_param: EmbedParameter | Mapping[str, object] | None = ..., exp_param: ExpParameter | Mapping[str, object] | None = ..., flatten_param: FlattenParameter | Mapping[str, object] | None = ..., hdf5_data_param: HDF5DataParameter | Mapping[str, object] | None = ..., hdf5_output_param: HDF5OutputParameter | Mapping[str, object] | None = ..., hinge_loss_param: HingeLossParameter | Mapping[str, object] | None = ..., image_data_param: ImageDataParameter | Mapping[str, object] | None = ..., infogain_loss_param: InfogainLossParameter | Mapping[str, object] | None = ..., inner_product_param: InnerProductParameter | Mapping[str, object] | None = ..., input_param: InputParameter | Mapping[str, object] | None = ..., log_param: LogParameter | Mapping[str, object] | None = ..., lrn_param: LRNParameter | Mapping[str, object] | None = ..., memory_data_param: MemoryDataParameter | Mapping[str, object] | None = ..., mvn_param: MVNParameter | Mapping[str, object] | None = ..., parameter_param: ParameterParameter | Mapping[str, object] | None = ..., pooling_param: PoolingParameter | Mapping[str, object] | None = ..., power_param: PowerParameter | Mapping[str, object] | None = ..., prelu_param: PReLUParameter | Mapping[str, object] | None = ..., python_param: PythonParameter | Mapping[str, object] | None = ..., recurrent_param: RecurrentParameter | Mapping[str, object] | None = ..., reduction_param: ReductionParameter | Mapping[str, object] | None = ..., relu_param: ReLUParameter | Mapping[str, object] | None = ..., reshape_param: ReshapeParameter | Mapping[str, object] | None = ..., scale_param: ScaleParameter | Mapping[str, object] | None = ..., sigmoid_param: SigmoidParameter | Mapping[str, object] | None = ..., softmax_param: SoftmaxParameter | Mapping[str, object] | None = ..., spp_param: SPPParameter | Mapping[str, object] | None = ..., slice_param: SliceParameter | Mapping[str, object] | None = ..., swish_param: SwishParameter | Mapping[str, object] | None = ..., tanh_param: TanHParameter | Mapping[str, object] | None = ..., threshold_param: ThresholdParameter | Mapping[str, object] | None = ..., tile_param: TileParameter | Mapping[str, object] | None = ..., window_data_param: WindowDataParameter | Mapping[str, object] | None = ..., permute_param: PermuteParameter | Mapping[str, object] | None = ..., prior_box_param: PriorBoxParameter | Mapping[str, object] | None = ..., norm_param: NormalizeParameter | Mapping[str, object] | None = ..., detection_output_param: DetectionOutputParameter | Mapping[str, object] | None = ..., shuffle_channel_param: ShuffleChannelParameter | Mapping[str, object] | None = ..., relu6_param: ReLU6Parameter | Mapping[str, object] | None = ..., crop_center_param: CropCenterParameter | Mapping[str, object] | None = ..., bn_param: BNParameter | Mapping[str, object] | None = ..., upsample_param: UpsampleParameter | Mapping[str, object] | None = ..., interp_param: InterpParameter | Mapping[str, object] | None = ..., roi_pooling_param: ROIPoolingParameter | Mapping[str, object] | None = ..., psroi_pooling_param: PSROIPoolingParameter | Mapping[str, object] | None = ..., smooth_l1_loss_param: SmoothL1LossParameter | Mapping[str, object] | None = ..., lstm_param: LSTMParameter | Mapping[str, object] | None = ..., transpose_param: TransposeParameter | Mapping[str, object] | None = ..., reverse_param: ReverseParameter | Mapping[str, object] | None = ..., annotated_data_param: AnnotatedDataParameter | Mapping[str, object] | None = ..., multibox_loss_param: MultiBoxLossParameter | Mapping[str, object] | None = ..., detection_evaluate_param: DetectionEvaluateParameter | Mapping[str, object] | None = ..., yolov3_param: Yolov3Parameter | Mapping[str, object] | None = ..., region_loss_param: RegionLossParameter | Mapping[str, object] | None = ..., yolov3_detection_output_param: Yolov3DetectionOutputParameter | Mapping[str, object] | None = ..., yolo_detection_output_param: YoloDetectionOutputParameter | Mapping[str, object] | None = ..., reorg_param: ReorgParameter | Mapping[str, object] | None = ..., proposal_param: ProposalParameter | Mapping[str, object] | None = ..., dense_image_data_param: DenseImageDataParameter | Mapping[str, object] | None = ..., seg_accuracy_param: SegAccuracyParameter | Mapping[str, object] | None = ..., unpooling_param: UnpoolingParameter | Mapping[str, object] | None = ..., multi_stage_meanfield_param: MultiStageMeanfieldParameter | Mapping[str, object] | None = ..., normalize_param: FaceNormalizeParameter | Mapping[str, object] | None = ..., flip_param: FlipParameter | Mapping[str, object] | None = ..., insanity_param: InsanityParameter | Mapping[str, object] | None = ..., center_loss_param: CenterLossParameter | Mapping[str, object] | None = ..., margin_inner_product_param: MarginInnerProductParameter | Mapping[str, object] | None = ..., largemargin_inner_product_param: MarginInnerProductParameter | Mapping[str, object] | None = ..., label_specific_add_param: LabelSpecificAddParameter | Mapping[str, object] | None = ..., cosin_add_m_param: CosinAddmParameter | Mapping[str, object] | None = ..., l1_loss_param: L1LossParameter | Mapping[str, object] | None = ..., ctc_loss_param: CTCLossParameter | Mapping[str, object] | None = ..., ctc_decoder_param: CTCDecoderParameter | Mapping[str, object] | None = ..., continuation_indicator_param: ContinuationIndicatorParameter | Mapping[str, object] | None = ..., labelsequence_accuracy_param: LabelsequenceAccuracyParameter | Mapping[str, object] | None = ..., correlation_param: CorrelationParameter | Mapping[str, object] | None = ..., flow_warp_param: FlowWarpParameter | Mapping[str, object] | None = ..., convolution3d_param: Convolution3DParameter | Mapping[str, object] | None = ..., pooling3d_param: Pooling3DParameter | Mapping[str, object] | None = ..., dialect: str | None = ..., own_block: Iterable[OwnBlock | Mapping[str, object]] | None = ..., engine: str | None = ..., forward_type: int | str | None = ..., backward_type: int | str | None = ..., forward_math: int | str | None = ..., backward_math: int | str | None = ..., cudnn_math_override: int | None = ..., quantization_param: QuantizationParameter | Mapping[str, object] | None = ...) -> None: ...

class OwnBlock(Message):
    name: str
    text: str
    def __init__(self, *, name: str | None = ..., text: str | None = ...) -> None: ...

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
    plateau_winsize: Final[_Scalars[int]]
    stagelr: Final[_Scalars[float]]
    stageiter: Final[_Scalars[int]]
    min_lr: float
    rampup_interval: int
    rampup_lr: float
    richness: int
    store_blobs_in_old_format: bool
    engine: str
    solver_data_type: int
    def __init__(self, *, net: str | None = ..., net_param: NetParameter | Mapping[str, object] | None = ..., train_net: str | None = ..., test_net: Iterable[str] | None = ..., train_net_param: NetParameter | Mapping[str, object] | None = ..., test_net_param: Iterable[NetParameter | Mapping[str, object]] | None = ..., train_state: NetState | Mapping[str, object] | None = ..., test_state: Iterable[NetState | Mapping[str, object]] | None = ..., test_iter: Iterable[int] | None = ..., test_interval: int | None = ..., test_compute_loss: bool | None = ..., test_initialization: bool | None = ..., base_lr: float | None = ..., display: int | None = ..., average_loss: int | None = ..., max_iter: int | None = ..., iter_size: int | None = ..., lr_policy: str | None = ..., gamma: float | None = ..., power: float | None = ..., momentum: float | None = ..., weight_decay: float | None = ..., regularization_type: str | None = ..., stepsize: int | None = ..., stepvalue: Iterable[int] | None = ..., clip_gradients: float | None = ..., snapshot: int | None = ..., snapshot_prefix: str | None = ..., snapshot_diff: bool | None = ..., snapshot_format: int | str | None = ..., solver_mode: int | str | None = ..., device_id: int | None = ..., random_seed: int | None = ..., type: str | None = ..., delta: float | None = ..., momentum2: float | None = ..., rms_decay: float | None = ..., debug_info: bool | None = ..., snapshot_after_train: bool | None = ..., solver_type: int | str | None = ..., layer_wise_reduce: bool | None = ..., weights: Iterable[str] | None = ..., elastic_net_beta: float | None = ..., eval_type: str | None = ..., ap_version: str | None = ..., show_per_class_result: bool | None = ..., plateau_winsize: Iterable[int] | None = ..., stagelr: Iterable[float] | None = ..., stageiter: Iterable[int] | None = ..., min_lr: float | None = ..., rampup_interval: int | None = ..., rampup_lr: float | None = ..., richness: int | None = ..., store_blobs_in_old_format: bool | None = ..., engine: str | None = ..., solver_data_type: int | str | None = ...) -> None: ...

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
    crop_h: int
    crop_w: int
    crop_height: int
    crop_width: int
    scale_factors: Final[_Scalars[float]]
    resize_param: Final[_Messages[ResizeParameter]]
    distort_param: Final[DistortionParameter]
    expand_param: Final[ExpansionParameter]
    noise_param: Final[NoiseParameter]
    emit_constraint: Final[EmitConstraint]
    def __init__(self, *, scale: float | None = ..., mirror: bool | None = ..., crop_size: int | None = ..., mean_file: str | None = ..., mean_value: Iterable[float] | None = ..., force_color: bool | None = ..., force_gray: bool | None = ..., crop_h: int | None = ..., crop_w: int | None = ..., crop_height: int | None = ..., crop_width: int | None = ..., scale_factors: Iterable[float] | None = ..., resize_param: Iterable[ResizeParameter | Mapping[str, object]] | None = ..., distort_param: DistortionParameter | Mapping[str, object] | None = ..., expand_param: ExpansionParameter | Mapping[str, object] | None = ..., noise_param: NoiseParameter | Mapping[str, object] | None = ..., emit_constraint: EmitConstraint | Mapping[str, object] | None = ...) -> None: ...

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
    shuffle: bool
    cache: bool
    threads: int
    parser_threads: int
    def __init__(self, *, source: str | None = ..., batch_size: int | None = ..., rand_skip: int | None = ..., backend: int | str | None = ..., scale: float | None = ..., mean_file: str | None = ..., crop_size: int | None = ..., mirror: bool | None = ..., force_encoded_color: bool | None = ..., prefetch: int | None = ..., shuffle: bool | None = ..., cache: bool | None = ..., threads: int | None = ..., parser_threads: int | None = ...) -> None: ...

class ImageDataParameter(Message):
    LabelType: Final[EnumTypeWrapper]
    NONE: Final[int]
    IMAGE: Final[int]
    PIXEL: Final[int]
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
    label_type: int
    ignore_label: int
    def __init__(self, *, source: str | None = ..., batch_size: int | None = ..., rand_skip: int | None = ..., shuffle: bool | None = ..., new_height: int | None = ..., new_width: int | None = ..., is_color: bool | None = ..., scale: float | None = ..., mean_file: str | None = ..., crop_size: int | None = ..., mirror: bool | None = ..., root_folder: str | None = ..., antialias: bool | None = ..., label_type: int | str | None = ..., ignore_label: int | None = ...) -> None: ...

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
    MKL2017: Final[int]
    MKLDNN: Final[int]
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
    kernel_shape: Final[BlobShape]
    stride_shape: Final[BlobShape]
    pad_shape: Final[BlobShape]
    hole: int
    hole_h: int
    hole_w: int
    dilation_h: int
    dilation_w: int
    conv_algos_override: str
    cudnn_math_override: int
    def __init__(self, *, num_output: int | None = ..., bias_term: bool | None = ..., pad: Iterable[int] | None = ..., kernel_size: Iterable[int] | None = ..., stride: Iterable[int] | None = ..., dilation: Iterable[int] | None = ..., pad_h: int | None = ..., pad_w: int | None = ..., kernel_h: int | None = ..., kernel_w: int | None = ..., stride_h: int | None = ..., stride_w: int | None = ..., group: int | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., engine: int | str | None = ..., axis: int | None = ..., force_nd_im2col: bool | None = ..., kernel_shape: BlobShape | Mapping[str, object] | None = ..., stride_shape: BlobShape | Mapping[str, object] | None = ..., pad_shape: BlobShape | Mapping[str, object] | None = ..., hole: int | None = ..., hole_h: int | None = ..., hole_w: int | None = ..., dilation_h: int | None = ..., dilation_w: int | None = ..., conv_algos_override: str | None = ..., cudnn_math_override: int | None = ...) -> None: ...

class PoolingParameter(Message):
    PoolMethod: Final[EnumTypeWrapper]
    MAX: Final[int]
    AVE: Final[int]
    STOCHASTIC: Final[int]
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    MKL2017: Final[int]
    MKLDNN: Final[int]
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
    kernel_shape: Final[BlobShape]
    stride_shape: Final[BlobShape]
    pad_shape: Final[BlobShape]
    def __init__(self, *, pool: int | str | None = ..., pad: int | None = ..., pad_h: int | None = ..., pad_w: int | None = ..., kernel_size: int | None = ..., kernel_h: int | None = ..., kernel_w: int | None = ..., stride: int | None = ..., stride_h: int | None = ..., stride_w: int | None = ..., engine: int | str | None = ..., global_pooling: bool | None = ..., round_mode: int | str | None = ..., ceil_mode: bool | None = ..., kernel_shape: BlobShape | Mapping[str, object] | None = ..., stride_shape: BlobShape | Mapping[str, object] | None = ..., pad_shape: BlobShape | Mapping[str, object] | None = ...) -> None: ...

class SPPParameter(Message):
    PoolMethod: Final[EnumTypeWrapper]
    MAX: Final[int]
    AVE: Final[int]
    STOCHASTIC: Final[int]
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    MKL2017: Final[int]
    MKLDNN: Final[int]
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
    MKL2017: Final[int]
    MKLDNN: Final[int]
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
    scale_filler: Final[FillerParameter]
    bias_filler: Final[FillerParameter]
    filler: Final[FillerParameter]
    engine: int
    def __init__(self, *, use_global_stats: bool | None = ..., moving_average_fraction: float | None = ..., eps: float | None = ..., scale_bias: bool | None = ..., scale_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., filler: FillerParameter | Mapping[str, object] | None = ..., engine: int | str | None = ...) -> None: ...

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
    normalize: bool
    engine: int
    def __init__(self, *, num_output: int | None = ..., bias_term: bool | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., axis: int | None = ..., transpose: bool | None = ..., normalize: bool | None = ..., engine: int | str | None = ...) -> None: ...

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
    min_value: float
    max_value: float
    def __init__(self, *, axis: int | None = ..., num_axes: int | None = ..., filler: FillerParameter | Mapping[str, object] | None = ..., bias_term: bool | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., min_value: float | None = ..., max_value: float | None = ...) -> None: ...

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
    engine: int
    def __init__(self, *, operation: int | str | None = ..., coeff: Iterable[float] | None = ..., stable_prod_grad: bool | None = ..., engine: int | str | None = ...) -> None: ...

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
    MKL2017: Final[int]
    MKLDNN: Final[int]
    engine: int
    axis: int
    normalize_type: str
    def __init__(self, *, engine: int | str | None = ..., axis: int | None = ..., normalize_type: str | None = ...) -> None: ...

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
    MKL2017: Final[int]
    MKLDNN: Final[int]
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
    MKL2017: Final[int]
    MKLDNN: Final[int]
    engine: int
    def __init__(self, *, engine: int | str | None = ...) -> None: ...

class TanHParameter(Message):
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    MKL2017: Final[int]
    MKLDNN: Final[int]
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
    engine: int
    def __init__(self, *, axis: int | None = ..., concat_dim: int | None = ..., engine: int | str | None = ...) -> None: ...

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
    weight_by_label_freqs: bool
    class_weighting: Final[_Scalars[float]]
    def __init__(self, *, ignore_label: int | None = ..., normalization: int | str | None = ..., normalize: bool | None = ..., signed_labels: bool | None = ..., weight_by_label_freqs: bool | None = ..., class_weighting: Iterable[float] | None = ...) -> None: ...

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
    min_is_better: bool
    def __init__(self, *, top_k: int | None = ..., axis: int | None = ..., ignore_label: int | None = ..., min_is_better: bool | None = ...) -> None: ...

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
    denser_prior_boxes: bool
    def __init__(self, *, min_size: Iterable[float] | None = ..., max_size: Iterable[float] | None = ..., aspect_ratio: Iterable[float] | None = ..., flip: bool | None = ..., clip: bool | None = ..., variance: Iterable[float] | None = ..., img_size: int | None = ..., img_h: int | None = ..., img_w: int | None = ..., step: float | None = ..., step_h: float | None = ..., step_w: float | None = ..., offset: float | None = ..., offset_h: Iterable[float] | None = ..., offset_w: Iterable[float] | None = ..., width: Iterable[float] | None = ..., height: Iterable[float] | None = ..., denser_prior_boxes: bool | None = ...) -> None: ...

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
    objectness_score: float
    use_polygon: bool
    side: int
    num_box: int
    coords: int
    nms_threshold: float
    biases: Final[_Scalars[float]]
    label_map_file: str
    def __init__(self, *, num_classes: int | None = ..., share_location: bool | None = ..., background_label_id: int | None = ..., nms_param: NonMaximumSuppressionParameter | Mapping[str, object] | None = ..., save_output_param: SaveOutputParameter | Mapping[str, object] | None = ..., code_type: int | str | None = ..., variance_encoded_in_target: bool | None = ..., keep_top_k: int | None = ..., confidence_threshold: float | None = ..., visualize: bool | None = ..., visualize_threshold: float | None = ..., save_file: str | None = ..., normalized_bbox: bool | None = ..., clip: bool | None = ..., objectness_score: float | None = ..., use_polygon: bool | None = ..., side: int | None = ..., num_box: int | None = ..., coords: int | None = ..., nms_threshold: float | None = ..., biases: Iterable[float] | None = ..., label_map_file: str | None = ...) -> None: ...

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
    multiscale: bool
    min_sz: int
    max_sz: int
    max_angle: float
    center_object: bool
    def __init__(self, *, prob: float | None = ..., resize_mode: int | str | None = ..., height: int | None = ..., width: int | None = ..., height_scale: int | None = ..., width_scale: int | None = ..., pad_mode: int | str | None = ..., pad_value: Iterable[float] | None = ..., interp_mode: Iterable[int | str] | None = ..., multiscale: bool | None = ..., min_sz: int | None = ..., max_sz: int | None = ..., max_angle: float | None = ..., center_object: bool | None = ...) -> None: ...

class AnnotatedDatum(Message):
    AnnotationType: Final[EnumTypeWrapper]
    BBOX: Final[int]
    datum: Final[Datum]
    type: int
    annotation_group: Final[_Messages[AnnotationGroup]]
    def __init__(self, *, datum: Datum | Mapping[str, object] | None = ..., type: int | str | None = ..., annotation_group: Iterable[AnnotationGroup | Mapping[str, object]] | None = ...) -> None: ...

class AnnotationGroup(Message):
    group_label: int
    annotation: Final[_Messages[Annotation]]
    def __init__(self, *, group_label: int | None = ..., annotation: Iterable[Annotation | Mapping[str, object]] | None = ...) -> None: ...

class Annotation(Message):
    instance_id: int
    bbox: Final[NormalizedBBox]
    def __init__(self, *, instance_id: int | None = ..., bbox: NormalizedBBox | Mapping[str, object] | None = ...) -> None: ...

class NormalizedBBox(Message):
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    label: int
    difficult: bool
    score: float
    size: float
    def __init__(self, *, xmin: float | None = ..., ymin: float | None = ..., xmax: float | None = ..., ymax: float | None = ..., label: int | None = ..., difficult: bool | None = ..., score: float | None = ..., size: float | None = ...) -> None: ...

class LabelMap(Message):
    item: Final[_Messages[LabelMapItem]]
    def __init__(self, *, item: Iterable[LabelMapItem | Mapping[str, object]] | None = ...) -> None: ...

class LabelMapItem(Message):
    name: str
    label: int
    display_name: str
    def __init__(self, *, name: str | None = ..., label: int | None = ..., display_name: str | None = ...) -> None: ...

class AnnotatedDataParameter(Message):
    batch_sampler: Final[_Messages[BatchSampler]]
    label_map_file: str
    anno_type: int
    yolo_data_type: int
    yolo_data_jitter: float
    train_diffcult: bool
    def __init__(self, *, batch_sampler: Iterable[BatchSampler | Mapping[str, object]] | None = ..., label_map_file: str | None = ..., anno_type: int | str | None = ..., yolo_data_type: int | None = ..., yolo_data_jitter: float | None = ..., train_diffcult: bool | None = ...) -> None: ...

class BatchSampler(Message):
    use_original_image: bool
    sampler: Final[Sampler]
    sample_constraint: Final[SampleConstraint]
    max_sample: int
    max_trials: int
    def __init__(self, *, use_original_image: bool | None = ..., sampler: Sampler | Mapping[str, object] | None = ..., sample_constraint: SampleConstraint | Mapping[str, object] | None = ..., max_sample: int | None = ..., max_trials: int | None = ...) -> None: ...

class Sampler(Message):
    min_scale: float
    max_scale: float
    min_aspect_ratio: float
    max_aspect_ratio: float
    def __init__(self, *, min_scale: float | None = ..., max_scale: float | None = ..., min_aspect_ratio: float | None = ..., max_aspect_ratio: float | None = ...) -> None: ...

class SampleConstraint(Message):
    min_jaccard_overlap: float
    max_jaccard_overlap: float
    min_sample_coverage: float
    max_sample_coverage: float
    min_object_coverage: float
    max_object_coverage: float
    def __init__(self, *, min_jaccard_overlap: float | None = ..., max_jaccard_overlap: float | None = ..., min_sample_coverage: float | None = ..., max_sample_coverage: float | None = ..., min_object_coverage: float | None = ..., max_object_coverage: float | None = ...) -> None: ...

class EmitConstraint(Message):
    EmitType: Final[EnumTypeWrapper]
    CENTER: Final[int]
    MIN_OVERLAP: Final[int]
    emit_type: int
    emit_overlap: float
    def __init__(self, *, emit_type: int | str | None = ..., emit_overlap: float | None = ...) -> None: ...

class DistortionParameter(Message):
    brightness_prob: float
    brightness_delta: float
    contrast_prob: float
    contrast_lower: float
    contrast_upper: float
    hue_prob: float
    hue_delta: float
    saturation_prob: float
    saturation_lower: float
    saturation_upper: float
    random_order_prob: float
    def __init__(self, *, brightness_prob: float | None = ..., brightness_delta: float | None = ..., contrast_prob: float | None = ..., contrast_lower: float | None = ..., contrast_upper: float | None = ..., hue_prob: float | None = ..., hue_delta: float | None = ..., saturation_prob: float | None = ..., saturation_lower: float | None = ..., saturation_upper: float | None = ..., random_order_prob: float | None = ...) -> None: ...

class ExpansionParameter(Message):
    prob: float
    max_expand_ratio: float
    def __init__(self, *, prob: float | None = ..., max_expand_ratio: float | None = ...) -> None: ...

class NoiseParameter(Message):
    prob: float
    hist_eq: bool
    inverse: bool
    decolorize: bool
    gauss_blur: bool
    jpeg: float
    posterize: bool
    erode: bool
    saltpepper: bool
    saltpepper_param: Final[SaltPepperParameter]
    clahe: bool
    convert_to_hsv: bool
    convert_to_lab: bool
    def __init__(self, *, prob: float | None = ..., hist_eq: bool | None = ..., inverse: bool | None = ..., decolorize: bool | None = ..., gauss_blur: bool | None = ..., jpeg: float | None = ..., posterize: bool | None = ..., erode: bool | None = ..., saltpepper: bool | None = ..., saltpepper_param: SaltPepperParameter | Mapping[str, object] | None = ..., clahe: bool | None = ..., convert_to_hsv: bool | None = ..., convert_to_lab: bool | None = ...) -> None: ...

class SaltPepperParameter(Message):
    fraction: float
    value: Final[_Scalars[float]]
    def __init__(self, *, fraction: float | None = ..., value: Iterable[float] | None = ...) -> None: ...

class MultiBoxLossParameter(Message):
    ConfLossType: Final[EnumTypeWrapper]
    SOFTMAX: Final[int]
    LOGISTIC: Final[int]
    LocLossType: Final[EnumTypeWrapper]
    L2: Final[int]
    SMOOTH_L1: Final[int]
    MatchType: Final[EnumTypeWrapper]
    BIPARTITE: Final[int]
    PER_PREDICTION: Final[int]
    MiningType: Final[EnumTypeWrapper]
    NONE: Final[int]
    MAX_NEGATIVE: Final[int]
    HARD_EXAMPLE: Final[int]
    loc_loss_type: int
    conf_loss_type: int
    loc_weight: float
    num_classes: int
    share_location: bool
    match_type: int
    overlap_threshold: float
    use_prior_for_matching: bool
    background_label_id: int
    use_difficult_gt: bool
    do_neg_mining: bool
    neg_pos_ratio: float
    neg_overlap: float
    code_type: int
    encode_variance_in_target: bool
    map_object_to_agnostic: bool
    ignore_cross_boundary_bbox: bool
    bp_inside: bool
    mining_type: int
    nms_param: Final[NonMaximumSuppressionParameter]
    sample_size: int
    use_prior_for_nms: bool
    objectness_score: float
    def __init__(self, *, loc_loss_type: int | str | None = ..., conf_loss_type: int | str | None = ..., loc_weight: float | None = ..., num_classes: int | None = ..., share_location: bool | None = ..., match_type: int | str | None = ..., overlap_threshold: float | None = ..., use_prior_for_matching: bool | None = ..., background_label_id: int | None = ..., use_difficult_gt: bool | None = ..., do_neg_mining: bool | None = ..., neg_pos_ratio: float | None = ..., neg_overlap: float | None = ..., code_type: int | str | None = ..., encode_variance_in_target: bool | None = ..., map_object_to_agnostic: bool | None = ..., ignore_cross_boundary_bbox: bool | None = ..., bp_inside: bool | None = ..., mining_type: int | str | None = ..., nms_param: NonMaximumSuppressionParameter | Mapping[str, object] | None = ..., sample_size: int | None = ..., use_prior_for_nms: bool | None = ..., objectness_score: float | None = ...) -> None: ...

class DetectionEvaluateParameter(Message):
    num_classes: int
    background_label_id: int
    overlap_threshold: float
    evaluate_difficult_gt: bool
    name_size_file: str
    resize_param: Final[ResizeParameter]
    def __init__(self, *, num_classes: int | None = ..., background_label_id: int | None = ..., overlap_threshold: float | None = ..., evaluate_difficult_gt: bool | None = ..., name_size_file: str | None = ..., resize_param: ResizeParameter | Mapping[str, object] | None = ...) -> None: ...

class Yolov3Parameter(Message):
    IOU_LOSS: Final[EnumTypeWrapper]
    IOU: Final[int]
    GIOU: Final[int]
    MSE: Final[int]
    DIOU: Final[int]
    CIOU: Final[int]
    side: int
    num_class: int
    num: int
    object_scale: float
    class_scale: float
    noobject_scale: float
    coord_scale: float
    thresh: float
    anchors_scale: int
    biases: Final[_Scalars[float]]
    mask: Final[_Scalars[int]]
    use_logic_gradient: bool
    use_focal_loss: bool
    iou_loss: int
    iou_normalizer: float
    iou_thresh: float
    max_delta: float
    accumulate: bool
    label_smooth_eps: float
    def __init__(self, *, side: int | None = ..., num_class: int | None = ..., num: int | None = ..., object_scale: float | None = ..., class_scale: float | None = ..., noobject_scale: float | None = ..., coord_scale: float | None = ..., thresh: float | None = ..., anchors_scale: int | None = ..., biases: Iterable[float] | None = ..., mask: Iterable[int] | None = ..., use_logic_gradient: bool | None = ..., use_focal_loss: bool | None = ..., iou_loss: int | str | None = ..., iou_normalizer: float | None = ..., iou_thresh: float | None = ..., max_delta: float | None = ..., accumulate: bool | None = ..., label_smooth_eps: float | None = ...) -> None: ...

class RegionLossParameter(Message):
    side: int
    num_class: int
    bias_match: int
    coords: int
    num: int
    softmax: int
    jitter: float
    rescore: int
    object_scale: float
    class_scale: float
    noobject_scale: float
    coord_scale: float
    absolute: int
    thresh: float
    random: int
    biases: Final[_Scalars[float]]
    softmax_tree: str
    class_map: str
    def __init__(self, *, side: int | None = ..., num_class: int | None = ..., bias_match: int | None = ..., coords: int | None = ..., num: int | None = ..., softmax: int | None = ..., jitter: float | None = ..., rescore: int | None = ..., object_scale: float | None = ..., class_scale: float | None = ..., noobject_scale: float | None = ..., coord_scale: float | None = ..., absolute: int | None = ..., thresh: float | None = ..., random: int | None = ..., biases: Iterable[float] | None = ..., softmax_tree: str | None = ..., class_map: str | None = ...) -> None: ...

class Yolov3DetectionOutputParameter(Message):
    num_classes: int
    num_box: int
    confidence_threshold: float
    nms_threshold: float
    biases: Final[_Scalars[float]]
    anchors_scale: Final[_Scalars[int]]
    mask_group_num: int
    mask: Final[_Scalars[int]]
    gaussian_box: bool
    def __init__(self, *, num_classes: int | None = ..., num_box: int | None = ..., confidence_threshold: float | None = ..., nms_threshold: float | None = ..., biases: Iterable[float] | None = ..., anchors_scale: Iterable[int] | None = ..., mask_group_num: int | None = ..., mask: Iterable[int] | None = ..., gaussian_box: bool | None = ...) -> None: ...

class YoloDetectionOutputParameter(Message):
    side: int
    num_classes: int
    num_box: int
    coords: int
    confidence_threshold: float
    nms_threshold: float
    biases: Final[_Scalars[float]]
    label_map_file: str
    def __init__(self, *, side: int | None = ..., num_classes: int | None = ..., num_box: int | None = ..., coords: int | None = ..., confidence_threshold: float | None = ..., nms_threshold: float | None = ..., biases: Iterable[float] | None = ..., label_map_file: str | None = ...) -> None: ...

class ReorgParameter(Message):
    stride: int
    reverse: bool
    def __init__(self, *, stride: int | None = ..., reverse: bool | None = ...) -> None: ...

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

class Convolution3DParameter(Message):
    num_output: int
    bias_term: bool
    pad: int
    kernel_size: int
    group: int
    kernel_depth: int
    stride: int
    temporal_stride: int
    weight_filler: Final[FillerParameter]
    bias_filler: Final[FillerParameter]
    filter_group: int
    temporal_pad: int
    def __init__(self, *, num_output: int | None = ..., bias_term: bool | None = ..., pad: int | None = ..., kernel_size: int | None = ..., group: int | None = ..., kernel_depth: int | None = ..., stride: int | None = ..., temporal_stride: int | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., bias_filler: FillerParameter | Mapping[str, object] | None = ..., filter_group: int | None = ..., temporal_pad: int | None = ...) -> None: ...

class Pooling3DParameter(Message):
    PoolMethod: Final[EnumTypeWrapper]
    MAX: Final[int]
    AVE: Final[int]
    STOCHASTIC: Final[int]
    pool: int
    kernel_size: int
    stride: int
    pad: int
    kernel_depth: int
    temporal_stride: int
    def __init__(self, *, pool: int | str | None = ..., kernel_size: int | None = ..., stride: int | None = ..., pad: int | None = ..., kernel_depth: int | None = ..., temporal_stride: int | None = ...) -> None: ...

class QuantizationParameter(Message):
    Precision: Final[EnumTypeWrapper]
    DYNAMIC_FIXED_POINT: Final[int]
    Rounding: Final[EnumTypeWrapper]
    NEAREST: Final[int]
    precision: int
    rounding_scheme: int
    bw_layer_in: int
    bw_layer_out: int
    bw_params: int
    fl_layer_in: Final[_Scalars[int]]
    fl_layer_out: Final[_Scalars[int]]
    fl_params: Final[_Scalars[int]]
    scale_in: Final[_Scalars[float]]
    scale_out: Final[_Scalars[float]]
    scale_params: Final[_Scalars[float]]
    is_negative_input: bool
    force_u8_input: bool
    def __init__(self, *, precision: int | str | None = ..., rounding_scheme: int | str | None = ..., bw_layer_in: int | None = ..., bw_layer_out: int | None = ..., bw_params: int | None = ..., fl_layer_in: Iterable[int] | None = ..., fl_layer_out: Iterable[int] | None = ..., fl_params: Iterable[int] | None = ..., scale_in: Iterable[float] | None = ..., scale_out: Iterable[float] | None = ..., scale_params: Iterable[float] | None = ..., is_negative_input: bool | None = ..., force_u8_input: bool | None = ...) -> None: ...

class BNParameter(Message):
    BNMode: Final[EnumTypeWrapper]
    LEARN: Final[int]
    INFERENCE: Final[int]
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    CUDNN: Final[int]
    MKL2017: Final[int]
    MKLDNN: Final[int]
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

class DenseImageDataParameter(Message):
    source: str
    batch_size: int
    rand_skip: int
    shuffle: bool
    new_height: int
    new_width: int
    label_divide_factor: int
    is_color: bool
    mean_file: str
    root_folder: str
    mirror: bool
    crop_width: int
    crop_height: int
    def __init__(self, *, source: str | None = ..., batch_size: int | None = ..., rand_skip: int | None = ..., shuffle: bool | None = ..., new_height: int | None = ..., new_width: int | None = ..., label_divide_factor: int | None = ..., is_color: bool | None = ..., mean_file: str | None = ..., root_folder: str | None = ..., mirror: bool | None = ..., crop_width: int | None = ..., crop_height: int | None = ...) -> None: ...

class SegAccuracyParameter(Message):
    AccuracyMetric: Final[EnumTypeWrapper]
    PixelAccuracy: Final[int]
    ClassAccuracy: Final[int]
    PixelIOU: Final[int]
    metric: int
    ignore_label: Final[_Scalars[int]]
    reset: bool
    def __init__(self, *, metric: int | str | None = ..., ignore_label: Iterable[int] | None = ..., reset: bool | None = ...) -> None: ...

class UnpoolingParameter(Message):
    Engine: Final[EnumTypeWrapper]
    DEFAULT: Final[int]
    CAFFE: Final[int]
    UnpoolMethod: Final[EnumTypeWrapper]
    MAX: Final[int]
    AVE: Final[int]
    TILE: Final[int]
    unpool: int
    pad: int
    pad_h: int
    pad_w: int
    kernel_size: int
    kernel_h: int
    kernel_w: int
    stride: int
    stride_h: int
    stride_w: int
    unpool_size: int
    unpool_h: int
    unpool_w: int
    engine: int
    def __init__(self, *, unpool: int | str | None = ..., pad: int | None = ..., pad_h: int | None = ..., pad_w: int | None = ..., kernel_size: int | None = ..., kernel_h: int | None = ..., kernel_w: int | None = ..., stride: int | None = ..., stride_h: int | None = ..., stride_w: int | None = ..., unpool_size: int | None = ..., unpool_h: int | None = ..., unpool_w: int | None = ..., engine: int | str | None = ...) -> None: ...

class MultiStageMeanfieldParameter(Message):
    Mode: Final[EnumTypeWrapper]
    POTTS: Final[int]
    compatibility_mode: int
    threshold: float
    theta_alpha: float
    theta_beta: float
    theta_gamma: float
    num_iterations: int
    spatial_filter_weight: float
    bilateral_filter_weight: float
    forced_spatial_filter_weight: float
    forced_bilateral_filter_weight: float
    spatial_filter_weights_str: str
    bilateral_filter_weights_str: str
    def __init__(self, *, compatibility_mode: int | str | None = ..., threshold: float | None = ..., theta_alpha: float | None = ..., theta_beta: float | None = ..., theta_gamma: float | None = ..., num_iterations: int | None = ..., spatial_filter_weight: float | None = ..., bilateral_filter_weight: float | None = ..., forced_spatial_filter_weight: float | None = ..., forced_bilateral_filter_weight: float | None = ..., spatial_filter_weights_str: str | None = ..., bilateral_filter_weights_str: str | None = ...) -> None: ...

class ROIPoolingParameter(Message):
    pooled_h: int
    pooled_w: int
    spatial_scale: float
    pad_ratio: float
    def __init__(self, *, pooled_h: int | None = ..., pooled_w: int | None = ..., spatial_scale: float | None = ..., pad_ratio: float | None = ...) -> None: ...

class PSROIPoolingParameter(Message):
    spatial_scale: float
    output_dim: int
    group_size: int
    def __init__(self, *, spatial_scale: float | None = ..., output_dim: int | None = ..., group_size: int | None = ...) -> None: ...

class SmoothL1LossParameter(Message):
    sigma: float
    def __init__(self, *, sigma: float | None = ...) -> None: ...

class ProposalParameter(Message):
    feat_stride: int
    base_size: int
    min_size: int
    ratio: Final[_Scalars[float]]
    scale: Final[_Scalars[float]]
    pre_nms_topn: int
    post_nms_topn: int
    nms_thresh: float
    def __init__(self, *, feat_stride: int | None = ..., base_size: int | None = ..., min_size: int | None = ..., ratio: Iterable[float] | None = ..., scale: Iterable[float] | None = ..., pre_nms_topn: int | None = ..., post_nms_topn: int | None = ..., nms_thresh: float | None = ...) -> None: ...

class FaceNormalizeParameter(Message):
    normalize_type: str
    fix_gradient: bool
    bp_norm: bool
    def __init__(self, *, normalize_type: str | None = ..., fix_gradient: bool | None = ..., bp_norm: bool | None = ...) -> None: ...

class FlipParameter(Message):
    flip_width: bool
    flip_height: bool
    def __init__(self, *, flip_width: bool | None = ..., flip_height: bool | None = ...) -> None: ...

class InsanityParameter(Message):
    lb: float
    ub: float
    def __init__(self, *, lb: float | None = ..., ub: float | None = ...) -> None: ...

class LabelSpecificAddParameter(Message):
    bias: float
    transform_test: bool
    bias_base: float
    bias_gamma: float
    bias_power: float
    bias_min: float
    bias_max: float
    iteration: int
    def __init__(self, *, bias: float | None = ..., transform_test: bool | None = ..., bias_base: float | None = ..., bias_gamma: float | None = ..., bias_power: float | None = ..., bias_min: float | None = ..., bias_max: float | None = ..., iteration: int | None = ...) -> None: ...

class CosinAddmParameter(Message):
    m: float
    transform_test: bool
    def __init__(self, *, m: float | None = ..., transform_test: bool | None = ...) -> None: ...

class CenterLossParameter(Message):
    num_output: int
    center_filler: Final[FillerParameter]
    axis: int
    def __init__(self, *, num_output: int | None = ..., center_filler: FillerParameter | Mapping[str, object] | None = ..., axis: int | None = ...) -> None: ...

class MarginInnerProductParameter(Message):
    MarginType: Final[EnumTypeWrapper]
    SINGLE: Final[int]
    DOUBLE: Final[int]
    TRIPLE: Final[int]
    QUADRUPLE: Final[int]
    num_output: int
    type: int
    weight_filler: Final[FillerParameter]
    axis: int
    base: float
    gamma: float
    power: float
    iteration: int
    lambda_min: float
    def __init__(self, *, num_output: int | None = ..., type: int | str | None = ..., weight_filler: FillerParameter | Mapping[str, object] | None = ..., axis: int | None = ..., base: float | None = ..., gamma: float | None = ..., power: float | None = ..., iteration: int | None = ..., lambda_min: float | None = ...) -> None: ...

class CorrelationParameter(Message):
    CorrelationType: Final[EnumTypeWrapper]
    MULTIPLY: Final[int]
    SUBTRACT: Final[int]
    pad: int
    kernel_size: int
    max_displacement: int
    stride_1: int
    stride_2: int
    single_direction: int
    do_abs: bool
    correlation_type: int
    def __init__(self, *, pad: int | None = ..., kernel_size: int | None = ..., max_displacement: int | None = ..., stride_1: int | None = ..., stride_2: int | None = ..., single_direction: int | None = ..., do_abs: bool | None = ..., correlation_type: int | str | None = ...) -> None: ...

class FlowWarpParameter(Message):
    FillParameter: Final[EnumTypeWrapper]
    ZERO: Final[int]
    NOT_A_NUMBER: Final[int]
    fill_value: int
    def __init__(self, *, fill_value: int | str | None = ...) -> None: ...

class L1LossParameter(Message):
    l2_per_location: bool
    l2_prescale_by_channels: bool
    normalize_by_num_entries: bool
    epsilon: float
    plateau: float
    def __init__(self, *, l2_per_location: bool | None = ..., l2_prescale_by_channels: bool | None = ..., normalize_by_num_entries: bool | None = ..., epsilon: float | None = ..., plateau: float | None = ...) -> None: ...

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

class CTCLossParameter(Message):
    output_delay: int
    blank_index: int
    preprocess_collapse_repeated: bool
    ctc_merge_repeated: bool
    loss_calculation_t: int
    alphabet_size: int
    time_step: int
    blank_label: int
    def __init__(self, *, output_delay: int | None = ..., blank_index: int | None = ..., preprocess_collapse_repeated: bool | None = ..., ctc_merge_repeated: bool | None = ..., loss_calculation_t: int | None = ..., alphabet_size: int | None = ..., time_step: int | None = ..., blank_label: int | None = ...) -> None: ...

class CTCDecoderParameter(Message):
    blank_index: int
    ctc_merge_repeated: bool
    def __init__(self, *, blank_index: int | None = ..., ctc_merge_repeated: bool | None = ...) -> None: ...

class ContinuationIndicatorParameter(Message):
    time_step: int
    batch_size: int
    def __init__(self, *, time_step: int | None = ..., batch_size: int | None = ...) -> None: ...

class LabelsequenceAccuracyParameter(Message):
    blank_label: int
    def __init__(self, *, blank_label: int | None = ...) -> None: ...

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
    newer: Final[LayerParameter]
    def __init__(self, *, bottom: Iterable[str] | None = ..., top: Iterable[str] | None = ..., name: str | None = ..., include: Iterable[NetStateRule | Mapping[str, object]] | None = ..., exclude: Iterable[NetStateRule | Mapping[str, object]] | None = ..., type: int | str | None = ..., blobs: Iterable[BlobProto | Mapping[str, object]] | None = ..., param: Iterable[str] | None = ..., blob_share_mode: Iterable[int | str] | None = ..., blobs_lr: Iterable[float] | None = ..., weight_decay: Iterable[float] | None = ..., loss_weight: Iterable[float] | None = ..., accuracy_param: AccuracyParameter | Mapping[str, object] | None = ..., argmax_param: ArgMaxParameter | Mapping[str, object] | None = ..., concat_param: ConcatParameter | Mapping[str, object] | None = ..., contrastive_loss_param: ContrastiveLossParameter | Mapping[str, object] | None = ..., convolution_param: ConvolutionParameter | Mapping[str, object] | None = ..., data_param: DataParameter | Mapping[str, object] | None = ..., dropout_param: DropoutParameter | Mapping[str, object] | None = ..., dummy_data_param: DummyDataParameter | Mapping[str, object] | None = ..., eltwise_param: EltwiseParameter | Mapping[str, object] | None = ..., exp_param: ExpParameter | Mapping[str, object] | None = ..., hdf5_data_param: HDF5DataParameter | Mapping[str, object] | None = ..., hdf5_output_param: HDF5OutputParameter | Mapping[str, object] | None = ..., hinge_loss_param: HingeLossParameter | Mapping[str, object] | None = ..., image_data_param: ImageDataParameter | Mapping[str, object] | None = ..., infogain_loss_param: InfogainLossParameter | Mapping[str, object] | None = ..., inner_product_param: InnerProductParameter | Mapping[str, object] | None = ..., lrn_param: LRNParameter | Mapping[str, object] | None = ..., memory_data_param: MemoryDataParameter | Mapping[str, object] | None = ..., mvn_param: MVNParameter | Mapping[str, object] | None = ..., pooling_param: PoolingParameter | Mapping[str, object] | None = ..., power_param: PowerParameter | Mapping[str, object] | None = ..., relu_param: ReLUParameter | Mapping[str, object] | None = ..., sigmoid_param: SigmoidParameter | Mapping[str, object] | None = ..., softmax_param: SoftmaxParameter | Mapping[str, object] | None = ..., slice_param: SliceParameter | Mapping[str, object] | None = ..., tanh_param: TanHParameter | Mapping[str, object] | None = ..., threshold_param: ThresholdParameter | Mapping[str, object] | None = ..., window_data_param: WindowDataParameter | Mapping[str, object] | None = ..., transform_param: TransformationParameter | Mapping[str, object] | None = ..., loss_param: LossParameter | Mapping[str, object] | None = ..., layer: V0LayerParameter | Mapping[str, object] | None = ..., newer: LayerParameter | Mapping[str, object] | None = ...) -> None: ...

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
