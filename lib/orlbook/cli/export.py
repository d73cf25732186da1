"""`orlbook export`: write a policy as an ONNX file."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from orlbook._utils.files import check_suffix


def add_parsers(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="write a policy as an ONNX file",
        description="Write a policy as one ONNX file, with an input for each column that it reads "
        "and the output `action`. It needs the packages onnx, onnxruntime and onnxscript.",
    )
    parser.add_argument(
        "policy",
        metavar="POLICY",
        help="a trained policy's folder, a table of state, action and prob, an .npy array or "
        "always:LABEL",
    )
    parser.add_argument("file", type=Path, metavar="FILE.onnx", help="the file to write")
    parser.add_argument("--encoding", default="utf-8-sig", help="of a table (default: UTF-8)")
    parser.set_defaults(handler=_export)


def _export(args: Namespace) -> int:
    from orlbook.learners.trained.policy import load_policy
    from orlbook.policies.alignment import written_policy
    from orlbook.policies.constant import PREFIX

    check_suffix(args.file, ".onnx")
    path = Path(args.policy)
    written = path.suffix != ".npz" if path.is_file() else args.policy.startswith(PREFIX)
    policy = written_policy(args.policy, encoding=args.encoding) if written else load_policy(path)
    policy.export(args.file)
    import onnx

    about = {x.key: json.loads(x.value) for x in onnx.load(args.file, "protobuf").metadata_props}
    rows = [("option" if x.get("optional") else "input", x) for x in about["inputs"]]
    rows.append(("output", about["output"]))
    print(f"Wrote {args.file}")
    for role, value in rows:
        print(f"  {role:<7} {value['type']:<7} {value['name']}")
    return 0
