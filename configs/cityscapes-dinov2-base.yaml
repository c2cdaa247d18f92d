# DINOv2-B with the light decoder, after UniMatch V2's supervised recipe, with ISDA and CutMix.
# Not trained by us. Give data.root=...; see docs/cityscapes.md.
data:
  size: none
model:
  arch: light
  encoder: tu-vit_base_patch14_reg4_dinov2.lvd142m
  options: {decoder_channels: [256, 128, 64]}
train:
  steps: 134000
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
eval:
  window: 798
