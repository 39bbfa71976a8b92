"""Isles: walk with the arrow keys, gather gems, and step on a stone circle to travel to a far island.
Hold space to see the whole island.

python scenes/isles/play.py
"""

import tempfile
from pathlib import Path

import pygame
from make_world import make_world

import streamer
from streamer.engines.pygame import TileMap, asset_decoders

SPEED_PIXELS_S = 110


class Game:
    def __init__(self, world: streamer.World, tiles: TileMap, screen: pygame.Surface) -> None:
        self.world, self.tiles, self.screen = world, tiles, screen
        self.font = pygame.font.Font(None, 32)
        self.player = pygame.Vector2(tiles.to_pixels(tiles.properties()["start x"], tiles.properties()["start z"]))
        self.hero = pygame.sprite.Sprite()
        self.things: dict[streamer.NodeKey, streamer.Node] = {}
        self.gathered: set[streamer.NodeKey] = set()
        self.is_loading = True
        tiles.centre, tiles.zoom = tiles.to_metres(*self.player), 2
        self.view = tiles.follow(world, screen)
        self.hold = world.hold_asset("hero.png")

    def frame(self, heading: pygame.Vector2, elapsed_s: float) -> None:
        if not self.is_loading:
            self.walk(heading * SPEED_PIXELS_S * elapsed_s)
            self.touch()
        self.tiles.centre = self.tiles.to_metres(*round(self.player))
        self.tiles.time_ms += 1000 * elapsed_s
        self.view.update()
        for event in self.world.poll(budget_ms=2):
            self.tiles.handle(event)
            match event:
                case streamer.AssetLoaded():
                    self.hero.image = event.value
                case streamer.NodeLoaded():
                    self.things[event.key] = event.node
                case streamer.NodeUnloaded():
                    del self.things[event.key]
                case streamer.LoadFailed():
                    raise event.error
        if self.view.ready and self.hero.image:
            self.is_loading = False
        if self.is_loading:
            self.draw_loading_screen()
        else:
            self.draw()

    def walk(self, step: pygame.Vector2) -> None:
        for along in ((step.x, 0), (0, step.y)):  # One axis at a time, so as to slide along a shore.
            feet = (self.player + along - (4, 4), (8, 4))
            if not self.tiles.collision_shapes(feet, ["ground", "trees"]):
                self.player += along

    def touch(self) -> None:
        for key, node in self.things.items():
            if self.player.distance_to(self.tiles.to_pixels(*node.position[::2])) < 13:
                if "to x" in node.properties:
                    # A teleport is only a window that moves a long way.
                    self.player.update(self.tiles.to_pixels(node.properties["to x"], node.properties["to z"]))
                    self.is_loading = True
                elif key not in self.gathered:
                    self.world.changes.remove_node(key)
                    self.gathered.add(key)

    def draw(self) -> None:
        self.hero.rect = self.hero.image.get_rect(midbottom=round(self.player))
        self.screen.fill("#2662a0")
        self.tiles.draw(self.screen, sprites=[self.hero], y_sort=["gems", "trees"])
        label = self.font.render(f"Gems: {len(self.gathered)}", True, "white")
        pygame.draw.rect(self.screen, "#14202e", label.get_rect(x=24, y=20).inflate(24, 16), border_radius=8)
        self.screen.blit(label, (24, 20))

    def draw_loading_screen(self) -> None:
        self.screen.fill("#14202e")
        bar = pygame.Rect(0, 0, 320, 12).move_to(center=self.screen.get_rect().center)
        pygame.draw.rect(self.screen, "#2c4158", bar)
        pygame.draw.rect(self.screen, "#7de8dc", bar.move_to(width=bar.width * self.view.progress))
        self.screen.blit(self.font.render("Crossing the sea", True, "white"), bar.move(0, -36))


def main() -> None:
    pygame.init()
    pygame.display.set_caption("Isles")
    screen, clock = pygame.display.set_mode((1120, 630)), pygame.time.Clock()
    with tempfile.TemporaryDirectory() as folder:
        tiles = TileMap(source := make_world(Path(folder)))
        with streamer.open(
            source, chunk_decoders=tiles.chunk_decoders, asset_decoders=asset_decoders(), save=Path(folder, "save")
        ) as world:
            game = Game(world, tiles, screen)
            while not any(event.type == pygame.QUIT for event in pygame.event.get()):
                held = pygame.key.get_pressed()
                way = pygame.Vector2(
                    held[pygame.K_RIGHT] - held[pygame.K_LEFT], held[pygame.K_DOWN] - held[pygame.K_UP]
                )
                tiles.zoom = pygame.math.clamp(tiles.zoom * (0.93 if held[pygame.K_SPACE] else 1.07), 0.25, 2)
                game.frame(way and way.normalize(), min(clock.tick(60) / 1000, 0.1))
                pygame.display.flip()


if __name__ == "__main__":
    main()
