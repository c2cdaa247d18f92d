# Our pick for speed: DeepLabV3+ on ResNet-18. Give data.root=...; see docs/cityscapes.md.
model:
  arch: deeplabv3plus
  encoder: tu-resnet18
train:
  steps: 20000
  batch_size: 8
  crop: [512, 1024]
  scale: [0.5, 2.0]
  color_jitter: 0.3
  optimizer: adamw
  lr: 0.001
  weight_decay: 0.01
