# cityscapes-dinov2-small with 1/16 of the labels, and the other images unlabelled, for half as long.
# Not trained by us. Give data.root=...; `semi.weight=0` gives the baseline on the labels alone.
data:
  labelled_share: 0.0625
  size: none
model:
  arch: light
  encoder: tu-vit_small_patch14_reg4_dinov2.lvd142m
  options: {decoder_channels: [256, 128, 64]}
train:
  steps: 63000
  batch_size: 8
  crop: 798
  scale: [0.5, 2.0]
  frozen: 0
  color_jitter: 0
  optimizer: adamw
  lr: 0.0002
  encoder_lr_scale: 0.025
  layer_decay: 1
  weight_decay: 0.01
  warmup: 0
  decay_power: 0.9
loss:
  class_weights: none
  dice: 0
  hard_pixels: 0.7
  hard_pixels_min: 200000
mix:
  kind: cutmix
semi:
  start: 0
  confidence: 0.95
  teacher_decay: 0.996
  mix: cutmix
  p: 0.5
eval:
  window: 798
