"""An HTTP endpoint: python server.py BUNDLE. It needs fastapi and uvicorn.

curl --data-binary @cat.jpg localhost:8000/predict
"""

import os
import sys

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

import vit_deploy

MOST_BYTES = 50_000_000


def create_app(bundle: str) -> FastAPI:
    app, model = FastAPI(), vit_deploy.load(bundle)  # one model serves every thread

    @app.post("/predict")
    async def predict(request: Request) -> list[vit_deploy.Prediction]:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES:
                raise HTTPException(413, f"Send at most {MOST_BYTES} bytes.")
        try:
            [answer] = await run_in_threadpool(model.predict, [body])
        except vit_deploy.ImageError as error:
            raise HTTPException(400, str(error)) from error
        return answer

    return app


if __name__ == "__main__":
    # OpenCV reads this as it is imported. Its own limit lets a small file take gigabytes.
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", "120000000")
    uvicorn.run(create_app(sys.argv[1]), host="127.0.0.1")
