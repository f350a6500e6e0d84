"""The saved page, in a browser and beside the harness's own page."""

import pytest

from tests.support.browser import picture

pytestmark = pytest.mark.slow
ANSWER = r"""## 重试策略

**注意：**先备份。等待时间是 $t_n = t_0 * 2^{n}$，总时间为：
$$
T = \sum_{n=0}^{N} t_0 \cdot 2^n
= t_0 \left(2^{N+1} - 1\right) \tag{1}
$$

\[ f(x) = \begin{cases} \frac{\sqrt{x}}{2} & x \ge 0 \\ \text{无定义} & x < 0 \end{cases}
\quad \begin{pmatrix} a & b \\ c & d \end{pmatrix} \]

| 方案 | 优点 | 缺点 | 复杂度 |
|---|---|---|---|
| 固定间隔 | 实现简单，容易理解和排查问题 | 高峰期容易造成请求同时涌入 | \(O(1)\) |
| 指数退避 | 能够有效地分散服务器的压力 | 最坏情况下的等待时间比较长 | \(O(\log n)\) |

- [x] 阅读 https://example.com/pkg/__init__.py
- [ ] 查看[文档](https://example.com/docs)[^1]

```python
def wait(attempt):  # This line is longer than a phone is wide, and must not be broken.
    return 2 ** attempt
```

[^1]: 第二版。
"""


def test_the_saved_page_renders_what_the_harness_does_and_fits_a_phone(desktop, laptop, open_tab, tmp_path):
    session = desktop.share("重试").turn("怎么重试？", ANSWER)
    desktop.sync(), laptop.register().sync()
    tab = open_tab(laptop, viewport={"width": 1100, "height": 1200})
    tab.open("重试")
    tab.shows("第二版")
    picture(tab, "harness-page")

    def rendered(area):
        counts = {kind: area.locator(kind).count() for kind in ("math", "td", "input[type=checkbox]", "a[href^=https]")}
        return counts, area.locator("strong").all_inner_texts()

    expected = rendered(tab.page.locator("h2:has-text('重试策略')").locator(".."))
    laptop.run("show", session.id, "--html", tmp_path / "page.html")
    requests = []
    tab.page.goto("about:blank")
    tab.page.on("request", lambda request: requests.append(request.url))
    tab.page.goto((tmp_path / "page.html").as_uri())
    assert rendered(tab.page.locator(".assistant").last) == expected and expected[0]["math"] == 5
    picture(tab, "saved-page")
    tab.page.set_viewport_size({"width": 360, "height": 1200})
    picture(tab, "saved-page-phone")
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 360 and len(requests) == 1
    for kind in ("table", "pre"):
        assert tab.page.locator(kind).evaluate("each => each.scrollWidth > each.clientWidth")
