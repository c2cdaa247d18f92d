# CamVid at about half size, for studies over many seeds: minutes on one CPU core.
data:
  classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
  ignore: [11]
model:
  arch: fpn
  encoder: tu-resnet18
  options: {decoder_pyramid_channels: 64, decoder_segmentation_channels: 64}
train:
  steps: 800
  batch_size: 8
  crop: 128
  scale: [0.4, 0.8]
  lr: 0.004
  validate_every: 800
  checkpoint_every: 200
eval:
  scales: [0.5333]
