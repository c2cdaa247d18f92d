# What `segaug demo` trains on its synthetic scenes: a small network from scratch.
model:
  arch: fpn
  encoder: tu-resnet10t
  pretrained: false
  options: {decoder_pyramid_channels: 64, decoder_segmentation_channels: 64}
train:
  steps: 400
  batch_size: 8
  crop: 96
  scale: [0.8, 1.25]
  lr: 0.004
mix:
  kind: cutmix
