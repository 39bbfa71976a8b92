"""The peer of `import geo` and `build`: `python -m bench.cog TILES OUTPUT CRS SPACING CODEC`.

It does what gdalbuildvrt, gdalwarp and gdal_translate would, in one process and on all cores. The warped raster stays
in memory, which is quicker than GDAL's own tools and does not scale. It fills no voids.
"""

import os
import sys
from pathlib import Path
from xml.sax.saxutils import escape

import rasterio
import rasterio.shutil
from rasterio.warp import Resampling, calculate_default_transform, reproject


def mosaic(folder: Path) -> str:
    """A VRT of SRTM tiles."""
    tiles = [rasterio.open(file) for file in sorted(folder.iterdir())]
    step = tiles[0].res[0]
    west, north = min(each.bounds.left for each in tiles), max(each.bounds.top for each in tiles)
    corners = [(round((each.bounds.left - west) / step), round((north - each.bounds.top) / step)) for each in tiles]
    size = f'xSize="{tiles[0].width}" ySize="{tiles[0].height}"'
    sources = "".join(
        f'<SimpleSource><SourceFilename>{escape(tile.name)}</SourceFilename><SrcRect xOff="0" yOff="0" {size}/>'
        f'<DstRect xOff="{column}" yOff="{row}" {size}/></SimpleSource>'
        for tile, (column, row) in zip(tiles, corners, strict=True)
    )
    width, height = (
        max(starts) + side for starts, side in zip(zip(*corners, strict=True), tiles[0].shape, strict=True)
    )
    return (
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>EPSG:4326</SRS>'
        f"<GeoTransform>{west},{step},0,{north},0,{-step}</GeoTransform>"
        f'<VRTRasterBand dataType="Int16"><NoDataValue>-32768</NoDataValue>{sources}</VRTRasterBand></VRTDataset>'
    )


def convert(folder: Path, output: Path, crs: str, spacing: float, codec: str) -> None:
    with rasterio.open(mosaic(folder)) as source:
        transform, *size = calculate_default_transform(
            source.crs, crs, source.width, source.height, *source.bounds, resolution=spacing
        )
        with rasterio.open("", "w+", "MEM", *size, 1, crs, transform, "int16", -32768) as warped:
            bands = rasterio.band(source, 1), rasterio.band(warped, 1)
            reproject(*bands, resampling=Resampling.bilinear, num_threads=os.cpu_count())
            options = {"compress": codec, "predictor": "yes", "resampling": "nearest", "num_threads": "all_cpus"}
            rasterio.shutil.copy(warped, output, driver="COG", **options)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], float(sys.argv[4]), sys.argv[5])
