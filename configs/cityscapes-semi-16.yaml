# DeepLabV3+ on ResNet-50 with 1/16 of the labels, and the other images unlabelled. Untuned.
# Give data.root=...; `semi.weight=0` gives the baseline on the labelled images alone.
data:
  labelled_share: 0.0625
model:
  arch: deeplabv3plus
  encoder: tu-resnet50
train:
  steps: 40000
  batch_size: 8
  crop: 768
  scale: [0.5, 2.0]
  lr: 0.0005
  encoder_lr_scale: 0.2
semi:
  start: 0.1
  teacher_decay: 0.999
