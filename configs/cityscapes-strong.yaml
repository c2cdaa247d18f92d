# Our pick for accuracy: UPerNet on ConvNeXt-B. Give data.root=...; see docs/cityscapes.md.
model:
  arch: upernet
  encoder: tu-convnext_base
  aux_weight: 0.4
  options:
    drop_path_rate: 0.3
train:
  steps: 80000
  batch_size: 8
  crop: 1024
  scale: [0.5, 2.0]
  color_jitter: 0.3
  optimizer: adamw
  lr: 0.0004
  encoder_lr_scale: 0.25
  weight_decay: 0.05
  warmup: 0.02
eval:
  window: 1024
