# `camvid-quick` with 1/16 of the labels, and the other images unlabelled.
# `semi.weight=0` gives the baseline on the labelled images alone.
data:
  classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
  ignore: [11]
  labelled_share: 0.0625
model:
  arch: fpn
  encoder: tu-resnet18
  options: {decoder_pyramid_channels: 64, decoder_segmentation_channels: 64}
train:
  steps: 1600
  batch_size: 8
  crop: 128
  scale: [0.4, 0.8]
  lr: 0.002
  validate_every: 800
  checkpoint_every: 200
loss:
  weight_power: 0.4
eval:
  scales: [0.5333]
