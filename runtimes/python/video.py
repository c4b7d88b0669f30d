"""Print the best class of each frame: python video.py BUNDLE FILE_OR_CAMERA_NUMBER"""

import sys

import cv2

import vit_deploy

if __name__ == "__main__":
    bundle, source = sys.argv[1:]
    video = cv2.VideoCapture(int(source) if source.isdecimal() else source)
    if not video.isOpened():
        sys.exit(f"Cannot open {source}.")
    with vit_deploy.load(bundle) as model:
        while (frame := video.read()[1]) is not None:
            rgb = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)  # OpenCV's frames are BGR
            [[best]] = model.predict([rgb], top_k=1)
            print(f"{best.score:.3f}\t{best.label}")
