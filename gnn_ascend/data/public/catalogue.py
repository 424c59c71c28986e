"""The public datasets: where each is published, at a pinned commit, and the hashes that identify its files."""

from __future__ import annotations

from dataclasses import dataclass

# Each is a GitHub owner, repository, commit and perhaps folder.
_LIGHTGCN = "gusye1234/LightGCN-PyTorch/947ca2b3b1d2d3545b114145710cb06c4e57b3d2/data"
_HIN = "librahu/HIN-Datasets-for-Recommendation-and-Network-Embedding/cc05c484b628b08237f0a876fcebf99d736ccbea"
_PLANETOID = "kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data"


@dataclass(frozen=True)
class Entry:
    """Where one public dataset is published, and how its files are laid out.

    Attributes:
        layout: "lists" for a training and a test file with lines `user item item ...`. "pairs" for those two files with
            lines `user item`. "ratings" for a file with lines `user item rating`, then a file of pairs for each
            relation. "planetoid" for the files of a citation graph.
        location: the files' folder on the server, relative to the setting `data_url`.
        files: the files' names, in the order that the layout gives.
        relations: in the layout "ratings", the name of the relation in each file after the first, such as "item-city".
    """

    layout: str
    location: str
    files: tuple[str, ...]
    relations: tuple[str, ...] = ()


def _ratings(folder: str, item_type: str, *attribute_types: str) -> Entry:
    """Return the entry of a ratings dataset whose files call an item `item_type`, such as "business"."""
    relation_files = [f"{item_type}_{attribute}.dat" for attribute in attribute_types]
    relations = tuple(f"item-{attribute}" for attribute in attribute_types)
    return Entry("ratings", f"{_HIN}/{folder}", (f"user_{item_type}.dat", *relation_files), relations)


def _planetoid(name: str) -> Entry:
    """Return the entry of a citation graph. `read_planetoid` explains its files."""
    suffixes = ("y", "allx", "ally", "tx", "ty", "graph", "test.index")
    return Entry("planetoid", _PLANETOID, tuple(f"ind.{name}.{suffix}" for suffix in suffixes))


CATALOGUE = {
    "gowalla": Entry("lists", f"{_LIGHTGCN}/gowalla", ("train.txt", "test.txt")),
    "yelp2018": Entry("lists", f"{_LIGHTGCN}/yelp2018", ("train.txt", "test.txt")),
    "amazon_book": Entry("lists", f"{_LIGHTGCN}/amazon-book", ("train.txt", "test.txt")),
    "lastfm": Entry("pairs", f"{_LIGHTGCN}/lastfm", ("data1.txt", "test1.txt")),
    "yelp_hin": _ratings("Yelp", "business", "city", "category"),
    "amazon_hin": _ratings("Amazon", "item", "brand", "category", "view"),
    "douban_movie": _ratings("Douban%20Movie", "movie", "actor", "director", "type"),
    "douban_book": _ratings("Douban%20Book", "book", "author", "publisher", "year"),
    "cora": _planetoid("cora"),
    "citeseer": _planetoid("citeseer"),
    "pubmed": _planetoid("pubmed"),
}

# The SHA-256 that a download must have. For a file that has none here, the pinned commit is the only guarantee.
HASHES = {
    "amazon_hin/item_brand.dat": "65f4eaddff343a365ad474a6841bbaf541af1b2d96081c4adaeeeb8a7a8a313b",
    "amazon_hin/item_category.dat": "17b9158f777fbb0b8b035a9b675c2f7d2e9f7ad81f34919d3e6db4289c9dc6bf",
    "amazon_hin/item_view.dat": "42b1aec0a0eb9d71a265efb491dd951b523723637bb18f80f87c72d4fa6819da",
    "amazon_hin/user_item.dat": "d14fcc5b04f0d701d326149bc4f18d471156f189ff1f4d0fefa14511c4cb42c8",
    "citeseer/ind.citeseer.allx": "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
    "citeseer/ind.citeseer.ally": "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
    "citeseer/ind.citeseer.graph": "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
    "citeseer/ind.citeseer.test.index": "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
    "citeseer/ind.citeseer.tx": "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
    "citeseer/ind.citeseer.ty": "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
    "citeseer/ind.citeseer.y": "8ba87e515d8e3ee3cf52f6d2c5b86aa73f11ecad825a808455209ec26cd54924",
    "cora/ind.cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
    "cora/ind.cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
    "cora/ind.cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
    "cora/ind.cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
    "cora/ind.cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
    "cora/ind.cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
    "cora/ind.cora.y": "94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
    "gowalla/test.txt": "099a2a73924e4b754dc6efd730d764f492321b53c38eb93298850c83acf57be3",
    "gowalla/train.txt": "7244696fdeb23911319cf7b689f2e15a3c4c92549c873a5677b44e3f13cc3e62",
    "lastfm/data1.txt": "c82af3228cbbda2f55a39244de09ed93292894f1d0d9f1908ebb57e27598fded",
    "lastfm/test1.txt": "de4417c0e6123284ce59a0934bcf5288ec1ec8774a18a1eef453c9952dfa48f9",
    "yelp_hin/business_category.dat": "d3c1499e406c0a842b3c08c478ffe7bf26a8758b630e0b056d0f4bcf18c01a5b",
    "yelp_hin/business_city.dat": "09c009dfa16709aff52de4831b9cb30f45a16dcfce1db06858d54af6ef5f7d1e",
    "yelp_hin/user_business.dat": "d57853e95c3f49f0060f31ee9365ab3fffe1010999c76863c3cd9628b91e994d",
}

# `NumberFile.fingerprint` of the text files, to verify a copy on disk. That copy may have other line endings.
FINGERPRINTS = {
    "amazon_hin/item_brand.dat": "7255bc61-77edcd41",
    "amazon_hin/item_category.dat": "1f171fef-0fb18050",
    "amazon_hin/item_view.dat": "97279988-1eb704d7",
    "amazon_hin/user_item.dat": "3649fe64-befb4c81",
    "gowalla/test.txt": "15ee93f5-daab54aa",
    "gowalla/train.txt": "16a97f03-6fcdc1db",
    "lastfm/data1.txt": "661fe7b0-cc03e46f",
    "lastfm/test1.txt": "a8aee9cb-e6edbcc1",
    "yelp_hin/business_category.dat": "189501f5-24aeba8b",
    "yelp_hin/business_city.dat": "9330f6e8-e39db21b",
    "yelp_hin/user_business.dat": "3cd745b0-870705c4",
}
