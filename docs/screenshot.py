"""Take docs/dashboard.png: five minutes in the life of twelve servers that three teams share.

The services and the page are real. The agents are the benchmarks', which start no process.
Run it from the repository's root: python -m docs.screenshot
"""

import argparse
import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from playwright.async_api import async_playwright, expect

import ganger
from benchmarks.light_agents import Fleet
from ganger_common.config.cluster_dir import ClusterDir
from ganger_dashboard.app import Dashboard
from ganger_dashboard.serving import serving

SERVERS = 12
SERVER = {"vcores": 64, "memory": 512 * 1024, "gpu": 8}
QUEUES = """
queues:
  language:
    capacity: 50%
    queues: {pretraining: 75%, tuning: 25%}
  vision: {capacity: 25%, maximum: 50%}
  speech: {capacity: 25%, maximum: 50%}
"""
TEAMS = {"pretraining": "language", "tuning": "language", "vision": "vision", "speech": "speech"}
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-lcd-text",
    "--disable-sync",
]
HOUR = 3600
SECONDS = 300
# When it is submitted, its queue, its name, its replicas, the GPUs of each, and how long it runs.
JOBS = [
    (0, "pretraining", "lm-7b-pretrain", 3, 8, 6 * HOUR),
    (0, "vision", "vit-large-imagenet", 2, 8, 2 * HOUR),
    (0, "speech", "conformer-asr", 1, 8, 130),
    (0, "tuning", "lora-sweep-1", 1, 4, 70),
    (20, "speech", "vocoder-hifi", 2, 4, HOUR),
    (40, "vision", "detector-coco", 1, 4, 150),
    (55, "tuning", "reward-model", 1, 8, 3 * HOUR),
    (85, "vision", "depth-ablation", 2, 8, 4 * HOUR),
    (110, "tuning", "lora-sweep-2", 1, 2, 60),
    (150, "pretraining", "lm-1b-ablation", 1, 8, 2 * HOUR),
    (170, "speech", "diarization-eval", 1, 2, HOUR),
    (185, "vision", "clip-embeddings", 1, 2, HOUR),
    (205, "speech", "tts-multilingual", 1, 4, HOUR),
    (225, "tuning", "lora-sweep-3", 1, 2, HOUR),
    (240, "vision", "video-diffusion", 3, 8, 8 * HOUR),
    (255, "vision", "segmenter-eval", 1, 1, HOUR / 2),
    (265, "pretraining", "lm-13b-pretrain", 4, 8, 12 * HOUR),
    (280, "speech", "keyword-spotter", 1, 0.5, HOUR / 2),
]


def training(name: str, replicas: int, gpus: float) -> dict:
    resources = {"gpu": gpus, "vcores": 6 * gpus, "memory": 40 * 1024 * gpus}
    command = ["python", "train.py"]
    return ganger.command_job(command, name=name, replicas=replicas, resources=resources)


@asynccontextmanager
async def cluster(directory: Path) -> AsyncIterator[ganger.AsyncClient]:
    with ganger.local_cluster(directory, nodes=0) as config:
        fleet = Fleet(ClusterDir.load(directory))
        async with ganger.AsyncClient(config) as admin, aclosing(fleet):
            await fleet.grow_to(SERVERS)
            await admin.resize_nodes([node.name for node in await admin.list_nodes()], SERVER)
            await admin.apply_queues("queues.yaml", QUEUES)
            yield admin


async def play(admin: ganger.AsyncClient, speed: float = 1) -> None:
    began = time.monotonic()

    async def until(second: float) -> None:
        await asyncio.sleep(began + second / speed - time.monotonic())

    async def run(due: int, queue: str, name: str, replicas: int, gpus: float, length: float):
        await until(due)
        token = await admin.issue_token(TEAMS[queue])
        async with ganger.AsyncClient(replace(admin.connection.config, token=token.text)) as team:
            await team.submit(training(name, replicas, gpus), queue=queue, time_limit=length + 60)
            if due + length < SECONDS:
                await until(due + length)
                await team.delete(name)

    await asyncio.gather(*(run(*job) for job in JOBS), until(SECONDS))


async def photograph(admin: ganger.AsyncClient, picture: Path) -> None:
    dashboard = Dashboard(admin.connection.config)
    code = dashboard.passes.link_code((await admin.issue_token("ops")).text)
    async with serving(dashboard, "127.0.0.1", 0) as url, async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
        )
        window = {"width": 1360, "height": 1200}
        page = await browser.new_page(viewport=window, device_scale_factor=1.5)
        await page.goto(f"{url}?period=5m#code={code}")
        await expect(page.locator(".plot polygon")).to_have_count(len(TEAMS))
        await expect(page.locator(".waiting p[title]").first).to_be_visible()
        height = (await page.get_by_role("region", name="Jobs").bounding_box())["y"]
        above_jobs = window | {"x": 0, "y": 0, "height": int(height)}
        await page.screenshot(path=picture, clip=above_jobs, animations="disabled")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--to", type=Path, default=Path(__file__).with_name("dashboard.png"))
    picture = parser.parse_args().to
    with tempfile.TemporaryDirectory() as directory:
        async with cluster(Path(directory)) as admin:
            await play(admin)
            await photograph(admin, picture)


if __name__ == "__main__":
    asyncio.run(main())
