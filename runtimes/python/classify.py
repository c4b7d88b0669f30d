"""Print the best class of each picture: python classify.py BUNDLE PATH..."""

import sys

import vit_deploy

if __name__ == "__main__":
    bundle, *paths = sys.argv[1:]
    with vit_deploy.load(bundle) as model:
        for row in model.predict_files(paths, top_k=1):
            print(row.file, row.error or row.answer[0].label, sep="\t")
