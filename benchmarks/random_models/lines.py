"""The lines that models are made of, by kind.

`{a|b}` is a choice, `$` repeats the line's first choice, and `<...>` is a layer. A line keeps `x` at four channels, and
is valid for any sides from 4 up. `n`, `c`, `h` and `w` are the sizes of `x`, and `skip` is an earlier `x`.
"""

_MODE = "mode={'nearest'|'nearest-exact'|'bilinear'|'bilinear', align_corners=True|'bicubic'}"
_PAD_MODE = "{'constant'|'reflect'|'replicate'|'circular'}"
_TEST = "{h % 2|w % 2 == 0|n == 1|n > 2|h > w|h > 24|w < 30|h % 4 or w % 4}"

_KINDS = {
	"layer": """
x = <Conv2d(4, 4, {1|3|(1, 3)}, stride={1|2}, padding={0|1}, groups={1|2|4})>(x)
x = <Conv2d(4, 4, 3, padding={1|2|'same'}, dilation={1|2}, padding_mode={'zeros'|'reflect'|'replicate'|'circular'})>(x)
x = <ConvTranspose2d(4, 4, {2, 2|3, 2, 1, 1|4, 2, 1})>(x)
x = x + <Conv2d(4, 4, 3, padding=1)>(x).relu()
x = <{BatchNorm2d(4)|GroupNorm(2, 4)|InstanceNorm2d(4, affine=True)|PReLU(4)}>(x)
x = <{LayerNorm(4)|Linear(4, 4)}>(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
x = x + <{GRU|LSTM}(4, 4, batch_first=True)>(x.mean(3).mT)[0].mT[..., None]
t = x.mean(2).mT; x = x + <MultiheadAttention(4, 2, batch_first=True)>(t, t, t)[0].mT[:, :, None]
x = F.{relu|gelu|silu|hardswish|leaky_relu|softplus|elu|mish}(x)
x = {x.clamp(-0.5, 1)|x.abs().add(1).log()|torch.where(x > 0, x, x * 0.1)|x.masked_fill(x < 0, 0)}
""",
	"pooling": """
x = F.{max|avg}_pool2d(x, {2|3, 2, 1|3, 1, 1|(1, 2)|3, 2}, ceil_mode={False|True})
x = F.avg_pool2d(x, 3, {1|2}, 1, ceil_mode={False|True}, count_include_pad=False)
x = F.adaptive_{avg|max}_pool2d(x, {6|(5, 7)|(None, 8)})
x = x * F.adaptive_{avg|max}_pool2d(x, 1).sigmoid()
""",
	"padding": f"""
x = F.pad(x, ({{0|1|2}}, {{0|1|3}}, {{0|1|2}}, {{1|2}}), mode={_PAD_MODE})
x = F.pad(x, {{(-1, 2, 1, -1)|(1, 1)|(0, -1, 2, 0)}}, value={{0.0|0.5}})
x = F.pad(x, (0, -w % {{2|4}}, 0, -h % $), mode={_PAD_MODE})
x = F.pad(x, (0, ({{4|8}} - w % $) % $, 0, math.ceil(h / $) * $ - h))
x = <{{Zero|Reflection|Replication}}Pad2d({{1|(2, 0, 1, 1)}})>(x)
""",
	"crop": """
x = x[:, :, {:20|1:-1|1:|:-1|::2|-12:|:}, {:20|1:-1|2:|1::2|-9:}]
x = x[:, :, : h // {2|4} * $, : w - w % $]
x = x[..., h // 4 : h - h // 4, w // 4 : w // 4 + w // 2]
s = min(h, w); x = x[:, :, :s, :s]
x = {x.narrow(3, 1, w - 2)|x.chunk(2, 2)[0]|x.split([1, w - 1], 3)[1]|torch.diff(x, dim=3)}
""",
	"assignment": """
x[{:, :2|:, :, 0|:, :, :2, :2|..., -1|:, :, ::2|:, :, 1:-1, 1:-1|:, :, h // 2 :|0|..., :20}] {= 0|= 0.5|*= 2|+= 1}
x[:, :, 1:] = x[:, :, :-1].clone()
x[:, {0|-1}] = x[:, 1].sigmoid()
t = x.new_{zeros|ones}(n, c, h + 2, w + 3); t[:, :, 1:-1, :w] = x; x = t
t = torch.zeros_like(x); t[{..., ::2|:, :, : h // 2|:, 1:3}] = x[$]; x = t + x
x[x < 0] = 0
""",
	"resizing": f"""
x = F.interpolate(x, scale_factor={{2|0.5|1.5|(1, 2)}}, {_MODE})
x = F.interpolate(x, size={{(12, 10)|(h + 3, w * 2)|(h // 2, w // 2)|skip.shape[2:]}}, {_MODE})
x = x + F.interpolate(skip, size=(h, w), {_MODE})
x = F.pixel_shuffle(x.repeat(1, 4, 1, 1), 2)
x = F.pixel_unshuffle(x[:, :, : h - h % 2, : w - w % 2], 2)[:, ::4]
x = x.repeat_interleave(2, {{2|3}})
""",
	"reduction": """
x = x - x.{mean|amax|amin|logsumexp}({1|2|3|(2, 3)}, keepdim=True)
x = x / (x.{std|var|norm}(dim={1|3|(2, 3)}, keepdim=True) + 0.1)
x = x + x.{max|min}({1|2|3}, keepdim=True)[0]
x = {x.softmax(1)|x.log_softmax(3)|x.cumsum(2) / h|F.normalize(x, dim=1, eps=0.1)|x.sort(3)[0]}
x = x + x.flatten(2).topk(3)[0].mean(2)[..., None, None]
""",
	"sizes": """
x = x + x.sum((2, 3), keepdim=True) / (h * w)
x = x * {w**-0.5|(h / w)|math.sqrt(h)|(x.numel() / 1000)|(max(h, w) // 3)|math.ceil(w / 4)}
x = x + {torch.arange(w) / w|torch.linspace(-1, 1, h)[:, None]|torch.ones(h, w).tril()|torch.full((n, 1, h, 1), 0.5)}
x = x.reshape(n, 2, 2, h, w).transpose(1, 2).reshape(n, {c|-1}, h, w)
x = x.flatten(2).softmax(2).view(n, c, h, w) * h
x = x.contiguous(); x = x * (x.stride({1|2}) / 100)
x = {x.transpose(2, 3)|x.flip(2, 3) + x|x.roll((1, -2), (2, 3))|x.roll(h // 2, 2)|torch.cat([x, x.flip(3)], 3)}
skip = x.tanh()
""",
	"branch": f"""
if {_TEST}: x = {{x * 2|x.flip(3)|x[:, :, :-1]|x.transpose(2, 3)|x - x.mean(2, keepdim=True)|F.max_pool2d(x, 2)}}
if {_TEST}: x = F.interpolate(x, {{scale_factor=2|size=(16, 16)}}, {_MODE})
if {_TEST}: x = F.pad(x, (0, 1, 0, 1), mode={_PAD_MODE})
if h % 4 or w % 4: x = F.pad(x, (0, -w % 4, 0, -h % 4), mode={_PAD_MODE})
x = <Conv2d(4, 4, 3, {{1|2}}, 1)>(x) if {_TEST} else {{x|x.relu()|F.avg_pool2d(x, 2)}}
if x.shape[2:] != skip.shape[2:]: x = F.interpolate(x, size=skip.shape[2:], {_MODE})
x = x[:, :, :-1] if h % 2 else x; x = x[..., :-1] if w % 2 else x; x = F.pixel_unshuffle(x, 2)[:, :4]
""",
}
KINDS = {kind: text.strip().splitlines() for kind, text in _KINDS.items()}
