# CamVid within a quarter of an hour on two CPU cores.
data:
  classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
  ignore: [11]
model:
  arch: fpn
  encoder: tu-resnet18
  options: {decoder_pyramid_channels: 64, decoder_segmentation_channels: 64}
train:
  steps: 2200
  batch_size: 8
  crop: 208
  scale: [0.7, 1.3]
  lr: 0.003
