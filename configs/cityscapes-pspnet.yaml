# The ISDA paper's PSPNet without ISDA. Give data.root=...; see docs/cityscapes.md.
model:
  arch: paper-pspnet
  encoder: tu-resnet101s
  aux_weight: 0.4
train:
  steps: 40000
  batch_size: 8
  crop: 769
  scale: [0.7, 2.1]
  flip: true
  color_jitter: 0
  optimizer: sgd
  lr: 0.01
  weight_decay: 0.0005
  decay_norms: true
  warmup: 0
  decay_power: 0.9
isda:
  strength: 0
loss:
  class_weights: none
mix:
  kind: none
eval:
  window: 769
