"""Synthetic definitions in every era's format."""

MODERN = """
name: "modern"
layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [2, 3, 6, 6] } } }
layer {
  name: "conv" type: "Convolution" bottom: "x" top: "y"
  param { lr_mult: 1 } param { lr_mult: 2 decay_mult: 0 }
  convolution_param {
    num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } bias_filler { value: 0.1 }
  }
}
layer {
  name: "bn" type: "BatchNorm" bottom: "y" top: "y" param { lr_mult: 1 } param {} param {}
}
layer { name: "prelu" type: "PReLU" bottom: "y" top: "y" prelu_param { channel_shared: true } }
layer {
  name: "fc" type: "InnerProduct" bottom: "y" top: "z"  # a comment
  inner_product_param { num_output: 5 weight_filler { type: "gaussian" std: 1e-2 } }
}
"""

V1 = """
name: "v1"
input: "a" input: "b"
input_dim: 1 input_dim: 2 input_dim: 3 input_dim: 4
input_dim: 5 input_dim: 6 input_dim: 7 input_dim: 8
layers {
  name: "data" type: DATA top: "x" top: "label" include { phase: TRAIN }
  data_param { source: "db" batch_size: 2 scale: 0.5 mean_file: "m" crop_size: 3 mirror: true }
}
layers { name: "images" type: IMAGE_DATA top: "i" image_data_param { source: "l" scale: 2 } }
layers { name: "windows" type: WINDOW_DATA top: "w" window_data_param { crop_size: 9 } }
layers {
  name: "conv" type: CONVOLUTION bottom: "x" top: "y"
  blobs_lr: 1 blobs_lr: 2 weight_decay: 0.5 param: "w" blob_share_mode: PERMISSIVE
  convolution_param { num_output: 2 kernel_size: 3 }
}
layers { name: "relu" type: RELU bottom: "y" top: "y" relu_param {} exclude { stage: "s" } }
layers {
  name: "loss" type: SOFTMAX_LOSS bottom: "y" bottom: "label" top: "loss" loss_weight: 3
  loss_param { ignore_label: 255 }
}
"""

V0 = """
name: "v0"
layers {
  layer {
    name: "data" type: "data" source: "db" meanfile: "m" batchsize: 4 cropsize: 5 mirror: true
    scale: 0.25 rand_skip: 7
  }
  top: "x" top: "label"
}
layers {
  layer {
    name: "images" type: "images" source: "l" batchsize: 2 shuffle_images: true new_height: 3
    new_width: 4 rand_skip: 1
  }
  top: "i"
}
layers {
  layer {
    name: "windows" type: "window_data" source: "w" batchsize: 2 det_fg_threshold: 0.1
    det_bg_threshold: 0.2 det_fg_fraction: 0.3 det_context_pad: 4 det_crop_mode: "square"
  }
  top: "w"
}
layers { layer { name: "h5" type: "hdf5_data" source: "h" batchsize: 8 } top: "h" }
layers { layer { name: "pad" type: "padding" pad: 2 } bottom: "x" top: "padded" }
layers {
  layer {
    name: "conv" type: "conv" num_output: 6 kernelsize: 3 stride: 2 group: 3 biasterm: false
    weight_filler { type: "gaussian" std: 0.1 } bias_filler { value: 1 }
    blobs_lr: 1 blobs_lr: 2 weight_decay: 1 weight_decay: 0
  }
  bottom: "padded" top: "y"
}
layers { layer { name: "p" type: "pool" pool: AVE kernelsize: 2 stride: 2 } bottom: "y" top: "p" }
layers { layer { name: "n" type: "lrn" local_size: 3 alpha: 2 beta: 3 k: 4 } bottom: "p" top: "n" }
layers { layer { name: "c" type: "concat" concat_dim: 0 } bottom: "n" bottom: "p" top: "c" }
layers { layer { name: "d" type: "dropout" dropout_ratio: 0.25 } bottom: "c" top: "c" }
layers { layer { name: "fc" type: "innerproduct" num_output: 9 } bottom: "c" top: "fc" }
layers { layer { name: "g" type: "infogain_loss" source: "H" } bottom: "fc" bottom: "label" }
layers { layer { name: "o" type: "hdf5_output" hdf5_output_param { file_name: "o" } } bottom: "fc" }
"""

SOLVER = """
base_lr: 0.01 lr_policy: "multistep" stepvalue: [10, 20] gamma: 0.1 solver_type: NESTEROV
device_id: [0, 1] test_state { stage: "val" } snapshot_prefix: "a\\tb\\303\\251"
net_param { input: "x" input_shape { dim: 1 } layers { name: "r" type: RELU bottom: "x" top: "y" } }
"""
