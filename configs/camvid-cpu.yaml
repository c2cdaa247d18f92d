# CamVid within a quarter of an hour on two CPU cores with bfloat16.
data:
  classes: [sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist]
  ignore: [11]
model:
  arch: upernet
  encoder: tu-resnet18
  options: {decoder_channels: 48}
train:
  steps: 2200
  batch_size: 8
  crop: 224
  scale: [0.8, 1.4]
  color_jitter: 0.2
  lr: 0.002
  validate_every: 1100
loss:
  weight_power: 0.35
eval:
  scales: [1.2]
  flip: true
